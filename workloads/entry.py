"""How every stage starts, reports its progress and ends."""

import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..specs import storage
from ..specs.errors import InputError, WorkError
from ..specs.jobs import JOB_FILE, REPORT_FILE, Job, Progress, Report

J = TypeVar("J", bound=Job)

# Cloud Storage takes one write a second to an object.
_WRITE_INTERVAL_SECONDS = 1.0


class Reporter:
    """Tells the launcher how an attempt is going. It can be sent to a worker."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written = 0.0

    def progress(self, message: str, **figures: Any) -> None:
        print(message, *(f"{name}={value}" for name, value in figures.items()), flush=True)
        if "step" not in figures or time.time() - self._written >= _WRITE_INTERVAL_SECONDS:
            self.write(Report(progress=Progress(message=message, **figures)))

    def write(self, report: Report) -> None:
        storage.write(storage.locate(self._folder) / REPORT_FILE, report)
        self._written = time.time()


def run_stage(kind: type[J], work: Callable[[J, Reporter], dict[str, Any]]) -> None:
    """Do the job in the folder that the command line names, and report how it ended."""
    job = storage.read(storage.locate(sys.argv[1]) / JOB_FILE, kind) if len(sys.argv) == 2 else None
    if job is None:
        sys.exit(f"Give one argument: a folder that holds {JOB_FILE}.")
    reporter = Reporter(sys.argv[1])
    try:
        reporter.write(Report(result=work(job, reporter)))
    except Exception as error:
        cause = _known_cause(error)
        if isinstance(cause, InputError):
            reporter.write(Report(problems=tuple(cause.problems)))
        elif cause:
            reporter.write(Report(error=str(cause)))
        else:
            raise
        sys.exit(str(cause))


def _known_cause(error: BaseException | None) -> InputError | WorkError | None:
    """Our own error, from under the wrappers that Ray puts around a worker's."""
    if error is None:
        return None
    if type(error) in (InputError, WorkError) and isinstance(error, InputError | WorkError):
        return error
    inner = [getattr(error, "cause", None), error.__cause__, *getattr(error, "worker_failures", {}).values()]
    return next(filter(None, map(_known_cause, inner)), None)
