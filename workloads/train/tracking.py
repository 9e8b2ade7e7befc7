"""Weights & Biases, when a key is set. Trouble with it never ends a run."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from ...specs.work.jobs import TuneJob

_KEY = "WANDB_API_KEY"
_NAMES = {
    "losses": "loss",
    "chosenRewards": "rewards/chosen",
    "rejectedRewards": "rewards/rejected",
    "accuracies": "rewards/accuracy",
}


class Tracker:
    def __init__(self) -> None:
        self.run: Any = None

    def log(self, step: int, figures: dict[str, float]) -> None:
        # After a restart some steps come again. W&B drops a step that it has.
        if self.run:
            with _carrying_on():
                self.run.log({_NAMES[name]: value for name, value in figures.items()}, step=step, commit=True)

    def summarize(self, scores: dict[str, float]) -> None:
        if self.run:
            with _carrying_on():
                self.run.summary.update(scores)


@contextlib.contextmanager
def _carrying_on() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error).replace(os.environ[_KEY].strip(), "[secret]")
        print(f"Weights & Biases failed, and training goes on: {reason}", flush=True)


@contextlib.contextmanager
def tracking(job: TuneJob, is_first: bool) -> Iterator[Tracker]:
    """Yield a tracker, inactive without an API key. The W&B run is named by the stage's key, so a restart resumes."""
    tracker = Tracker()
    if is_first and os.environ.get(_KEY, "").strip():
        with _carrying_on():
            import wandb

            key = job.output.rpartition("/")[2]
            tracker.run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "sliceyard"),
                id=key,
                name=key,
                resume="allow",
                dir=os.environ.get("WANDB_DIR", tempfile.gettempdir()),
                config={"model": job.model.name, **job.settings.model_dump(mode="json", exclude_none=True)},
                settings=wandb.Settings(console="off", init_timeout=60),
            )
    exit_code = 1
    try:
        yield tracker
        exit_code = 0
    finally:
        if tracker.run:
            with _carrying_on():
                tracker.run.finish(exit_code)
