"""A run's checkpoints as folders, for the driver, which does not load Orbax."""

from ...specs import storage
from ...specs.work.jobs import CHECKPOINTS_FOLDER, TuneJob


def newest_checkpoint(job: TuneJob) -> int:
    """Return the step of the newest checkpoint, or 0 if there is none."""
    folder = storage.locate(job.output) / CHECKPOINTS_FOLDER
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    return max((int(name) for name in names if name.isdecimal()), default=0)


def set_newest_aside(job: TuneJob) -> str:
    """Move the newest checkpoint out of Orbax's sight, and return a sentence that says so. Nothing is deleted."""
    step, run = newest_checkpoint(job), storage.locate(job.output)
    storage.move(run / CHECKPOINTS_FOLDER / str(step), place := run / f"damaged-checkpoint-{step}")
    before = newest_checkpoint(job)
    return f"the checkpoint of step {step} is damaged, and was moved to {place}; resuming from step {before}"
