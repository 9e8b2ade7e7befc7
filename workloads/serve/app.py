"""The Ray Serve application of a `serve` job: a front on Ray's head, and the replicas of the model."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from ray import serve
from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle
from ray.util.metrics import Gauge
from starlette.middleware.cors import CORSMiddleware

from ...specs import storage
from ...specs.hardware.tpu import TpuPool
from ...specs.work.jobs import JOB_FILE, ServeJob
from ..compile_cache import cache_name, jax_cache
from ..hosts import actor_options, chips_per_host, jax_environment
from ..model.chat import chat_format_of
from ..model.tensors import read_adapter
from .bodies import ApiError
from .desk import Desk, Follower, own_traffic
from .front import build_front
from .questions import Part, Question
from .scaling import replica_options

_BATCH_SIZE = 16
_UNTIL_EXIT = contextlib.ExitStack()


@serve.ingress()
class _Front:
    def __init__(self, job: ServeJob, attempt: str, replicas: DeploymentHandle[Any]) -> None:
        self._job, self._replicas = job, replicas.options(stream=True)
        self._desk = Desk(own_traffic(job), job.settings.capacity)
        self._ready = Gauge("sliceyard_serve_ready_replicas", "The replicas of the model that take requests.")
        self._available = Gauge("sliceyard_serve_available", "1 if a replica is ready, or a request would wake one.")
        Follower(self._desk, job, attempt, self._count_replicas).start()

    def __serve_build_asgi_app__(self) -> Any:
        api = build_front(self._desk, self._answer, self._job.settings.max_model_tokens)
        if self._job.uses_vllm:  # As Ray's own OpenAI ingress does.
            api.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])
        return api

    async def _answer(self, question: Question) -> AsyncGenerator[Part]:
        call: Any = self._replicas.answer.remote(question)
        try:
            async for part in call:
                yield part
        except (RayActorError, DeploymentUnavailableError):
            yield ApiError(503, "The replica that had this request has stopped. Send it again.", code="replica_lost")
        except BaseException:
            call.cancel()
            raise

    def _count_replicas(self) -> tuple[int, int]:
        application = serve.status().applications[self._replicas.app_name]
        states: Any = application.deployments[self._replicas.deployment_name].replica_states
        ready = states.get("RUNNING", 0)
        self._ready.set(ready)
        self._available.set(int(bool(ready or self._job.settings.idle_minutes)))
        return ready, states.get("STARTING", 0)


class _OwnReplica:
    def __init__(self, job: ServeJob) -> None:
        from ..model.engine import Engine
        from .own import OwnEngine

        if job.compiled:
            _UNTIL_EXIT.enter_context(jax_cache(f"{job.compiled}/{cache_name(job, 'jaxlib')}.tar")).keep_saving()
        self._engine = OwnEngine(
            Engine(job.model, None, _BATCH_SIZE, job.backend, chat_format_of(job)),
            job.settings.max_model_tokens,
            lambda adapter: chat_format_of(job.model_copy(update={"adapter": adapter})),
            stands_for_tpu=isinstance(job.pool, TpuPool) and not job.pool.is_stand_in,
        )

    async def answer(self, question: Question) -> AsyncGenerator[Part]:
        async with contextlib.aclosing(self._engine.answer(question)) as parts:
            async for part in parts:
                yield part


def from_folder(arguments: dict[str, str]) -> serve.Application:
    """Build the application for the job in `arguments["folder"]`. A RayService imports this function."""
    folder = arguments["folder"]
    return build(ServeJob.model_validate_json((storage.locate(folder) / JOB_FILE).read_bytes()), folder)


def build(job: ServeJob, attempt: str) -> serve.Application:
    """Return the application, which writes its state to the folder `attempt`. A damaged adapter is refused here."""
    # A service that is started again has its published copy, even if the run has been deleted since.
    if job.adapter and (not job.served or storage.locate(job.adapter.folder).exists()):
        read_adapter(job.adapter.folder)
    # On the head, the front keeps no slice from scaling down, and outlives any replica. It sheds load itself.
    on_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    front = serve.deployment(_Front, name="front", ray_actor_options=on_head, max_ongoing_requests=2**20)
    return front.bind(job, attempt, _vllm(job) if job.uses_vllm else _own(job))


def _vllm(job: ServeJob) -> serve.Application:
    from .vllm_replica import build_replicas

    return build_replicas(job)


def _own(job: ServeJob) -> serve.Application:
    # On an emulated host too, the replica holds the chips, so that jobs contend for them as they would with vLLM.
    actor = actor_options(job.pool, chips_per_host(job.pool)) | {"runtime_env": jax_environment(job.backend)}
    options = replica_options(job.settings)
    if not chips_per_host(job.pool):
        options["max_replicas_per_node"] = 1
    return serve.deployment(_OwnReplica, name="model", ray_actor_options=actor, **options).bind(job)
