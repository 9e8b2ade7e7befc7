"""Runs a deployment's stages in order on a target, skipping those that are finished."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from ..specs import storage
from ..specs.errors import InputError, WorkError
from ..specs.jobs import JOB_FILE, Progress, Report, ServeJob
from ..specs.tpu import TpuPool
from ..specs.workloads import Workloads
from . import attempts
from .chat import try_service
from .records import read_record, write_record
from .stages import Stage
from .targets import Target, Task


class Outcome(NamedTuple):
    name: str
    status: Literal["done", "skipped", "failed"]
    seconds: float
    result: dict[str, Any]
    error: InputError | WorkError | None = None


class _Service(NamedTuple):
    task: Task
    stage: Stage


class Launcher:
    def __init__(
        self,
        workloads: Workloads,
        target: Target,
        on_progress: Callable[[str, Progress], None],
        poll_seconds: float = 1.0,
    ) -> None:
        self._workloads = workloads
        self._target = target
        self._on_progress = on_progress
        self._poll_seconds = poll_seconds
        self._sample_prompts: list[Any] = []
        self._displaced: list[Stage] = []

    def run(self, stages: list[Stage]) -> Iterator[Outcome]:
        """Each stage's outcome as it ends. The first failure is the last outcome."""
        for stage in stages:
            started = time.monotonic()
            try:
                status, result = (
                    self._serve(stage) if isinstance(stage.job, ServeJob) else self._compute(stage)
                )
            except (InputError, WorkError) as error:
                self._restore_services()
                yield Outcome(stage.name, "failed", _since(started), {"error": str(error)}, error)
                return
            self._sample_prompts = result.get("samplePrompts", self._sample_prompts)
            yield Outcome(stage.name, status, _since(started), result)
        self._restore_services()

    def _attempt(self, stage: Stage) -> tuple[Task, Report]:
        task = attempts.start_or_join(stage, self._target)

        def on_progress(progress: Progress) -> None:
            self._on_progress(stage.name, progress)

        return task, attempts.watch(task, self._target, self._workloads, on_progress, self._poll_seconds)

    def _compute(self, stage: Stage) -> tuple[Literal["done", "skipped"], dict[str, Any]]:
        if record := read_record(stage):
            return "skipped", record.result
        started = time.monotonic()
        if (report := attempts.unrecorded_result(stage)) is None:
            self._make_room(stage)
            _, report = self._attempt(stage)
        write_record(stage, _since(started), report.result or {})
        return "done", report.result or {}

    def _serve(self, stage: Stage) -> tuple[Literal["done", "skipped"], dict[str, Any]]:
        """A record says that a service once ran. Only the target knows whether it runs now."""
        assert isinstance(stage.job, ServeJob)
        started = time.monotonic()
        services = self._services()
        others = [service for service in services if service.stage.key != stage.key]
        for service in others:
            self._displace(service)
        task, _ = self._attempt(stage)
        self._on_progress(stage.name, Progress(message="asking the model"))
        result = try_service(self._target.endpoint(task), stage.job, self._sample_prompts)
        self._displaced.clear()
        write_record(stage, _since(started), result)
        return "skipped" if len(services) > len(others) else "done", result

    def _services(self) -> list[_Service]:
        tasks = (task for task in self._target.live_tasks() if task.stage == "serve")
        jobs = ((task, storage.read(storage.locate(task.folder) / JOB_FILE, ServeJob)) for task in tasks)
        return [_Service(task, Stage("serve", job)) for task, job in jobs if job]

    def _make_room(self, stage: Stage) -> None:
        if stage.pool is None or not (holders := self._holders(stage.pool)):
            return
        if not (self._workloads.serve and self._workloads.serve.yield_to_jobs):
            raise InputError.at(
                "sliceyard:workloads.serve.yieldToJobs",
                f"the service holds every slice of pool {stage.pool.name}, and {stage.name} needs one; set this "
                "to true to stop the service meanwhile, or raise the pool's maxSlices",
            )
        for service in holders:
            self._displace(service)

    def _holders(self, pool: TpuPool) -> list[_Service]:
        """The services on a pool, if they leave no slice free."""
        on_pool = [s for s in self._services() if s.stage.pool and s.stage.pool.name == pool.name]
        return on_pool if len(on_pool) >= pool.max_slices else []

    def _displace(self, service: _Service) -> None:
        self._on_progress(
            "serve", Progress(message=f"stopping {service.task.name}; the model is unavailable")
        )
        self._displaced.append(service.stage)
        self._target.stop(service.task)

    def _restore_services(self) -> None:
        """Brings back what was stopped and has not been replaced."""
        while self._displaced:
            stage = self._displaced.pop()
            # A failure here must not hide the one that led to it.
            with contextlib.suppress(InputError, WorkError):
                for service in self._services():
                    self._target.stop(service.task)
                self._attempt(stage)


def _since(started: float) -> float:
    return round(time.monotonic() - started, 1)
