"""A sweep's job: its trials in turn, on the machines that the job already has."""

import time
from typing import Any

from ...specs.work.jobs import DivergedError, Report, TrainJob
from ..entry import Reporter
from .driver import train


def train_all(job: TrainJob, reporter: Reporter) -> dict[str, Any]:
    """Train the job's one run, or else each of its trials, which reports in a folder of its own."""
    if not job.trials:
        return train(job, reporter)
    for trial in job.trials:
        own, started = Reporter(trial.attempt), time.monotonic()
        if (report := own.read()) and report.is_final:
            continue
        try:
            result = train(job.of_trial(trial), Reporter(reporter.folder, trial.title))
            own.write(Report(result=result | {"seconds": round(time.monotonic() - started, 1)}))
        except DivergedError as error:
            own.write(Report.of_error(error))
    return {"trials": len(job.trials)}
