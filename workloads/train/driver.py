"""The `train` stage: one Ray Train worker on each host of a slice. This process never touches a chip."""

from typing import Any

import ray.train
from ray.train.v2.jax import JaxTrainer

from ...specs import storage
from ...specs.base import Spec
from ...specs.jobs import TrainJob
from ...specs.tpu import RAY_ACCELERATOR, TpuPool
from ..entry import Reporter


class _Outcome(Spec):
    """Ray Train hands back no metrics without a checkpoint of its own, so they come through storage."""

    result: dict[str, Any]


def scaling_config(pool: TpuPool) -> ray.train.ScalingConfig:
    return ray.train.ScalingConfig(
        use_tpu=True,
        topology=pool.shape.topology,
        accelerator_type=RAY_ACCELERATOR,
        num_workers=pool.shape.hosts,
        # Stated, because Ray takes every 2x4 for a single host.
        resources_per_worker={"CPU": 1, "TPU": pool.shape.machine.chips},
    )


def train(job: TrainJob, reporter: Reporter) -> dict[str, Any]:
    reporter.progress(f"waiting for a {job.pool.shape.topology} slice", is_waiting=True)
    JaxTrainer(
        _worker,
        train_loop_config={"job": job, "reporter": reporter},
        scaling_config=scaling_config(job.pool),
        run_config=ray.train.RunConfig(name="ray-train", storage_path=job.output),
    ).fit()
    outcome = storage.read(storage.locate(job.output) / "outcome.json", _Outcome)
    assert outcome, "the first worker writes the outcome before it returns"
    return outcome.result


def _worker(config: dict[str, Any]) -> None:
    from .dpo import tune

    job: TrainJob = config["job"]
    if (result := tune(job, config["reporter"])) is not None:
        storage.write(storage.locate(job.output) / "outcome.json", _Outcome(result=result))
