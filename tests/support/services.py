"""A stack that serves finished runs through the real launcher, on our own engine or on vLLM's front end."""

import contextlib
from datetime import UTC, datetime

import pytest

from sliceyard.launch.history.records import RunRecord
from sliceyard.launch.inputs import pinned_stages, resolve_model
from sliceyard.launch.launcher import Launcher
from sliceyard.rehearsal.cluster import local_cluster
from sliceyard.specs import storage
from sliceyard.specs.work.traffic import read_served, read_state
from support.planning import plan_settings
from support.serving import write_random_adapter
from support.vllm import vllm_target

TPUS = {"tpuSlices": {"main": {"topology": "2x2", "maxSlices": 2}}}
GPUS = {"nodePools": {"main": {"machineType": "g2-standard-24", "maxNodes": 2}}}
VLLM = [pytest.param(image, marks=pytest.mark.slow) for image in ("serve", "vllm")]
"""The images that have vLLM: for TPUs, and for GPUs."""


class Service:
    def __init__(self, model, folder, pools, serve):
        self._source, self._folder, self._pools, self._serve = model, folder, pools, serve
        self.model, self.target = resolve_model(str(model))[0], None
        self.deployment = self._deploy()

    def _deploy(self, **serve):
        plan = plan_settings(**self._pools, workloads={"model": str(self._source), "serve": self._serve | serve})
        local = {"storage": str(self._folder), "workloads": plan.stack.settings.workloads}
        return plan.deployment.model_copy(update=local)

    def add_run(self, letter, rank=4, **job):
        """Write a finished training run with a random adapter, and return its key."""
        run = self._folder / "runs/train" / (key := letter * 16)
        write_random_adapter(run / "adapters/tuned", self._source, ord(letter), rank)
        job |= {
            "model": self.model.model_dump(),
            "settings": {"loraRank": rank, "loraAlpha": 8},
            "data": "none",
            "tokensVersion": 2,
        }
        result = {"heldOutAccuracy": 0.75, "heldOutPairs": 40}
        record = RunRecord(stage="train", key=key, finished_at=datetime.now(UTC), seconds=1, job=job, result=result)
        storage.write(run / "record.json", record)
        return key

    def launch(self, **serve):
        deployment = self._deploy(**serve)
        launcher = Launcher(deployment, self.target, lambda *_: None, 0.2)
        stages = pinned_stages(deployment, self.model, {}, self.target)
        [outcome] = self.within(lambda: list(launcher.run(stages)))
        assert not outcome.error, outcome.error
        return outcome

    def within(self, work):
        return getattr(self.target, "within", lambda work: work())(work)

    @property
    def state(self):
        return read_state(read_served(self.deployment.served_file).attempt)


@contextlib.contextmanager
def service_on(engine, model, folder, env=None, **serve):
    """Yield a service that has not been launched yet. `engine` is `own`, or one of `VLLM`."""
    service, env = Service(model, folder, GPUS if engine == "vllm" else TPUS, serve), env or {}
    pools = service.deployment.pools.values()
    with local_cluster(pools, folder / "ray.log", env) if engine == "own" else vllm_target(engine, folder, **env) as it:
        service.target = it
        yield service
