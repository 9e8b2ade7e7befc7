"""The `train` stage: one Ray Train worker on each host of a slice. This process never touches a chip."""

from typing import Any

import ray.train
from ray.train.v2.jax import JaxTrainer

from ...specs import storage
from ...specs.errors import InputError
from ...specs.jobs import Report, TrainJob
from ...specs.tpu import RAY_ACCELERATOR, TpuPool
from ..entry import Reporter

_RESTARTS = 5
# Ray Train hands back no metrics without a checkpoint of its own, so they come through storage.
_OUTCOME_FILE = "outcome.json"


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
    path, filesystem = storage.for_arrow(job.output)
    JaxTrainer(
        _worker,
        train_loop_config={"job": job, "reporter": reporter},
        scaling_config=scaling_config(job.pool),
        run_config=ray.train.RunConfig(
            name="ray-train",
            storage_path=path,
            storage_filesystem=filesystem,
            # A worker on a Spot host that is taken away resumes from the newest checkpoint.
            failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
        ),
    ).fit()
    outcome = storage.read(storage.locate(job.output) / _OUTCOME_FILE, Report)
    assert outcome, "a worker writes the outcome before it returns"
    if outcome.problems:
        raise InputError(outcome.problems)
    return outcome.result or {}


def _worker(config: dict[str, Any]) -> None:
    from .dpo import tune

    job: TrainJob = config["job"]
    try:
        outcome = Report(result=tune(job, config["reporter"]))
    except InputError as error:  # Every worker meets it, and a restart would only meet it again.
        outcome = Report(problems=tuple(error.problems))
    if outcome.result or (outcome.problems and ray.train.get_context().get_world_rank() == 0):
        storage.write(storage.locate(job.output) / _OUTCOME_FILE, outcome)
