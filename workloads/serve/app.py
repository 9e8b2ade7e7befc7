"""The Ray Serve application of a `serve` job."""

from typing import Any

from ray import serve

from ...specs import storage
from ...specs.architecture import read_architecture
from ...specs.jobs import JOB_FILE, ServeJob
from ...specs.tpu import RAY_ACCELERATOR
from ..model import files
from .vllm import serving_args


@serve.ingress()
class _CpuServer:
    def __init__(self, job: ServeJob) -> None:
        from .engine import Engine

        self._engine = Engine(job.model, job.adapter and job.adapter.folder, job.settings.max_model_tokens)

    def __serve_build_asgi_app__(self) -> Any:
        from .api import build_api

        return build_api(self._engine)


def from_folder(arguments: dict[str, str]) -> serve.Application:
    """What a RayService imports."""
    return build(ServeJob.model_validate_json((storage.locate(arguments["folder"]) / JOB_FILE).read_bytes()))


def build(job: ServeJob) -> serve.Application:
    if job.backend == "tpu":
        from ray.serve.llm import build_openai_app

        architecture = read_architecture(files.fetch(job.model, weights=False) / "config.json", job.model.name)
        return build_openai_app(serving_args(job, architecture))
    # The replica holds a host's chips, as vLLM would, so that jobs contend for them in the same way.
    actor = {"resources": {"TPU": job.pool.shape.machine.chips}, "accelerator_type": RAY_ACCELERATOR}
    return serve.deployment(_CpuServer, name="model", ray_actor_options=actor).bind(job)
