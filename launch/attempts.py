"""Attempts at a stage: starting or joining one on a target, and watching it until it ends."""

import contextlib
import itertools
import time
from collections.abc import Callable

from pydantic import ValidationError

from ..specs import storage
from ..specs.errors import InputError, WorkError, as_full_disk
from ..specs.work.jobs import JOB_FILE, LEFT_FILE, REPORT_FILE, Progress, Report
from ..specs.work.kinds import KINDS, OWN
from ..specs.work.stages import Stage
from ..specs.work.workloads import Workloads
from .targets import State, Target, Task

_LOG_FILE = "job.log"
_LOG_LINES_SHOWN = 25
INCURABLE = "Waiting cannot cure that. Correct it, and try again."


def task_of(stage: Stage, number: int) -> Task:
    # Short: KubeRay's names for multi-host workers break past 35 characters.
    return Task(stage.name, f"{stage.name}-{stage.key[:10]}-{number}", f"{stage.job.output}/attempts/{number}")


def read_report(task: Task) -> Report:
    """Return the attempt's report, or an empty one if the file is missing or damaged."""
    with contextlib.suppress(ValidationError):
        return storage.read(storage.locate(task.folder) / REPORT_FILE, Report) or Report()
    return Report()


def was_left(task: Task) -> bool:
    return _has(task, LEFT_FILE)


def start_or_join(stage: Stage, target: Target, prepare: Callable[[int], Stage | None] | None = None) -> Task:
    """Return the stage's live attempt, starting one if there is none. Racing launchers choose the same name.

    `prepare` gets a new attempt's number, and returns the stage to start, or None if it has left that attempt.
    No attempt starts until every earlier one has released its machines, so that two never write one run.
    """
    for number in itertools.count(1):
        task = task_of(stage, number)
        state, is_left = target.state(task), was_left(task)
        if state and (state.is_stopping or (is_left and state.phase != "ended")):
            target.stop(task)
            state = target.state(task)
        if state and state.phase != "ended":
            return task
        if state or is_left or _has(task, REPORT_FILE) or _has(task_of(stage, number + 1), JOB_FILE):
            continue
        if unrecorded_result(stage):  # Another launcher's attempt has succeeded since this one looked.
            return last_task(stage)
        if prepared := prepare(number) if prepare else stage:
            storage.write(storage.locate(task.folder) / JOB_FILE, prepared.job)
            target.start(task, prepared)
            return task
    raise AssertionError("unreachable")


def _has(task: Task, file: str) -> bool:
    return (storage.locate(task.folder) / file).exists()


def live_stages(target: Target, name: str) -> list[tuple[Task, Stage]]:
    """Return the target's live tasks of one stage, each with the job that it was given."""
    return [(task, stage) for task in target.live_tasks() if task.stage == name and (stage := stage_of(task))]


def stage_of(task: Task) -> Stage | None:
    """Return the stage in a task's job file, or None. Try each kind: a user's job may have a built-in one's name."""
    named = KINDS.get(task.stage, OWN)
    for kind in filter(None, (named, named.prepared_by, OWN)):
        with contextlib.suppress(ValidationError):
            job = storage.read(storage.locate(task.folder) / JOB_FILE, kind.job)
            return job and Stage(task.stage, kind, job)
    return None


def _last_number(stage: Stage) -> int:
    return next(number for number in itertools.count(1) if not _has(task_of(stage, number + 1), JOB_FILE))


def last_task(stage: Stage) -> Task:
    return task_of(stage, _last_number(stage))


def unreported_task(stage: Stage) -> Task:
    """Return the last attempt if no job has reported in it, or else the one after it."""
    task = task_of(stage, number := _last_number(stage))
    return task_of(stage, number + 1) if _has(task, REPORT_FILE) else task


def unrecorded_result(stage: Stage) -> Report | None:
    """Return the last attempt's report if it succeeded, even with no launcher there to record it, or else None."""
    report = read_report(last_task(stage))
    return report if report.result is not None and stage.has_products() else None


def void_result(stage: Stage) -> None:
    """Discard the last attempt's result, or its divergence, so that it is not taken in place of a new one."""
    report = read_report(task := last_task(stage))
    if report.result is not None or report.has_diverged:
        storage.write(storage.locate(task.folder) / REPORT_FILE, Report(error="It was run again."))


def watch(
    task: Task,
    target: Target,
    limits: Workloads,
    on_progress: Callable[[Progress], None],
    poll_seconds: float,
    on_state: Callable[[State | None, Report], None] = lambda state, report: None,
) -> Report:
    """Return the report once a job has its result or a service is up. Raise if the task fails or times out.

    `on_state` sees each poll first, and may end the watch by raising.
    """
    seen, since = None, time.monotonic()
    while True:
        # In this order: a job writes its last report before it ends.
        state, report = target.state(task), read_report(task)
        on_state(state, report)
        if state and state.phase in ("serving", "asleep"):
            return report
        if state is None or state.phase == "ended":
            return _ending(task, target, report, state.detail if state else "it was deleted")
        if (state.phase, report.progress) != seen:
            seen, since = (state.phase, report.progress), time.monotonic()
        is_waiting = state.phase == "waiting"
        if state.detail and (is_waiting or not report.progress):
            on_progress(Progress(message=state.detail, is_waiting=is_waiting))
        elif not report.is_final:
            on_progress(report.progress or Progress(message="starting"))
        detail = state.detail or (report.progress.message if report.progress else "")
        minutes = (time.monotonic() - since) / 60
        if is_waiting and state.cause == "incurable":
            raise _give_up(task, target, "cannot get its machines", detail, INCURABLE)
        if is_waiting and minutes > limits.capacity_wait_minutes:
            fix = "Give its pool a list of zones or kinds of capacity, or raise workloads.capacityWaitMinutes."
            raise _give_up(task, target, f"got no machines in {limits.capacity_wait_minutes:g} minutes", detail, fix)
        if not is_waiting and minutes > limits.stall_minutes:
            fix = "If it is only slow, raise workloads.stallMinutes."
            raise _give_up(task, target, f"made no progress in {limits.stall_minutes:g} minutes", state.detail, fix)
        time.sleep(poll_seconds)


def keep_log(task: Task, target: Target) -> str:
    """Return the task's log, and store it in the attempt's folder."""
    log = target.logs(task) if target.state(task) else ""
    if log:
        with contextlib.suppress(WorkError):  # A full disk must not hide how the job ended.
            storage.write_bytes(storage.locate(task.folder) / _LOG_FILE, log.encode(errors="replace"))
    return log


def _ending(task: Task, target: Target, report: Report, detail: str) -> Report:
    log = keep_log(task, target)
    if report.result is not None:
        return report
    if task in target.live_tasks():  # A service that has failed still holds its slice.
        target.stop(task)
    if report.problems:
        raise InputError(report.problems)
    if not report.error and (full := as_full_disk(log, task.folder.rpartition("/attempts/")[0])):
        raise full
    raise WorkError(report.error or f"{task.name} failed: {detail.rstrip('.')}.{ending_of(log, task)}")


def ending_of(log: str, task: Task) -> str:
    """Return the last lines of a stored log, to append to an error message, or '' if the log is empty."""
    tail = "\n".join(log.strip().splitlines()[-_LOG_LINES_SHOWN:])
    return f" The end of {storage.locate(task.folder) / _LOG_FILE}:\n{tail}" if log else ""


def _give_up(task: Task, target: Target, what: str, detail: str, fix: str) -> WorkError:
    keep_log(task, target)
    target.stop(task)
    return WorkError(f"{task.name} {what}{f' ({detail})' if detail else ''}, and was stopped. {fix}")
