"""The checks that hold a run back from being served: a least accuracy, and the accuracy of the run that it replaces."""

from typing import Any

from ..specs.errors import WorkError
from ..specs.work import accuracy
from ..specs.work.settings import ServeArgs
from ..specs.work.stages import run_folder
from ..specs.work.traffic import Published
from .history.records import record_in
from .history.runs import Run


class HeldBack(WorkError):
    """A gate has kept a run from being served."""


def check_least(new: Published, settings: ServeArgs) -> list[str]:
    """Return notes on the check of `serve.minAccuracy`, or raise HeldBack if the run is below it."""
    if (least := settings.min_accuracy) is None:
        return []
    if new.accuracy is None or new.pairs is None:
        fix = "Remove serve.minAccuracy, and use evaluate.gate."
        raise HeldBack(f"Run {new.run} is held back: it was trained on no pairs, and so has no accuracy. {fix}")
    if new.accuracy < least:
        raise HeldBack(
            f"Run {new.run} is held back: its held-out accuracy is {new.accuracy:.3f}, and serve.minAccuracy is "
            f"{least:g}. That is {accuracy.describe(new.accuracy, new.pairs)}. Train a better one, or lower the limit."
        )
    return [f"serve.minAccuracy is met, but {caution}"] if (caution := accuracy.caution(new.pairs)) else []


def check_against(root: str, new: Published, served: Published, settings: ServeArgs) -> str | None:
    """Return how the new run compares with the served one, or None if that is not known. Raise HeldBack if worse."""
    if new.accuracy is None or new.pairs is None or (theirs := _on_same_pairs(root, new, served)) is None:
        return None
    ours, pairs = accuracy.describe(new.accuracy, new.pairs), accuracy.count_of(theirs, new.pairs)
    scores = f"{ours}, against {pairs} for the served run {served.run}"
    # A run that is named has been chosen by a person, as for going back to an earlier one.
    if round(theirs - new.accuracy, 9) > (settings.max_accuracy_drop or 0) and not settings.adapter:
        raise HeldBack(
            f"Run {new.run} is held back, as it is worse on the same held-out pairs: {scores}. Train a better "
            f"one, raise serve.maxAccuracyDrop, or serve it by name with `--set serve.adapter={new.run}`."
        )
    return f"run {new.run} got {scores}"


def _on_same_pairs(root: str, new: Published, served: Published) -> float | None:
    """Return the served adapter's accuracy on the new run's held-out pairs, or None if it was never measured."""
    records = [record_in(run_folder(root, "train", it.run)) for it in (new, served)]
    if records[0] and (scored := records[0].result.get("rivalAccuracy", {}).get(served.id)) is not None:
        return scored
    first, second = (record and _pairs_of(Run(root, record)) for record in records)
    return served.accuracy if first and first == second and new.pairs == served.pairs else None


def _pairs_of(run: Run) -> Any:
    """Return what decides a run's held-out pairs, apart from its model."""
    if not (data := run.data()):
        return run.record.job["data"].rpartition("/")[2]
    return data.job["dataset"]["revision"], {
        k: it for k, it in data.job["settings"].items() if it is not None and k != "source"
    }
