"""A sweep's trials. One job trains them in turn on the same machines, and each leaves an ordinary run."""

from collections.abc import Sequence
from typing import Any

from ..specs import storage
from ..specs.errors import WorkError
from ..specs.work.jobs import JOB_FILE, Trial
from ..specs.work.stages import Stage
from . import attempts
from .history import records


def divergence(trial: Stage) -> str | None:
    """Return the error of a trial whose loss was not finite, or None. Such a trial is finished too."""
    report = attempts.read_report(attempts.last_task(trial))
    return report.error if report.has_diverged else None


def with_trials(sweep: Stage, due: Sequence[Stage]) -> Stage:
    """Return the sweep's stage with these trials to train, each of which gets an attempt to report in."""
    trials = []
    for trial in due:
        task = attempts.unreported_task(trial)
        storage.write(storage.locate(task.folder) / JOB_FILE, trial.job)
        title = f"trial {[it.key for it in sweep.trials].index(trial.key) + 1} of {len(sweep.trials)}"
        trials.append(Trial(output=trial.job.output, settings=trial.job.settings, attempt=task.folder, title=title))
    return sweep.with_job(trials=tuple(trials))


def record_finished(trials: Sequence[Stage]) -> None:
    for trial in trials:
        if (report := attempts.unrecorded_result(trial)) and report.result:
            records.write_record(trial, report.result.get("seconds", 0), report.result)


def best_trial(sweep: Stage) -> records.RunRecord | None:
    """Return the finished trial with the highest held-out accuracy, and of several the first, or None."""
    finished = filter(None, map(records.read_record, sweep.trials))
    return max(finished, key=lambda it: it.result["heldOutAccuracy"], default=None)


def result_of(sweep: Stage) -> dict[str, Any]:
    """Return the best trial's result, with a row for each trial. Raise WorkError if none has a result."""
    best, rows = best_trial(sweep), []
    for trial in sweep.trials:
        row = {"run": trial.key, "title": sweep.title_of(trial), "isBest": bool(best and best.key == trial.key)}
        if record := records.read_record(trial):
            rows.append(row | {name: record.result[name] for name in ("heldOutAccuracy", "heldOutPairs")})
        elif error := divergence(trial):
            rows.append(row | {"error": error})
        else:
            raise WorkError(f"The trial {row['title']} has no result. Launch `{sweep.name}` again.")
    if not best:
        raise WorkError("\n  ".join(["Every trial has diverged:", *(f"{it['title']}: {it['error']}" for it in rows)]))
    ties = sum(row.get("heldOutAccuracy") == best.result["heldOutAccuracy"] for row in rows)
    notes = [*best.result.get("notes", ()), *[f"{ties} trials are equally accurate, so the first goes on"] * (ties > 1)]
    return best.result | {"trials": rows} | ({"notes": notes} if notes else {})
