"""A launch from start to end, next to its target: the preparations on a CPU, and then the stages."""

import time
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import Any

from ..specs.clock import clock
from ..specs.deployment import Deployment
from ..specs.errors import InputError, WorkError
from ..specs.work.jobs import Progress
from ..specs.work.kinds import OWN
from ..specs.work.requests import EXIT_FAILED, EXIT_WRONG_INPUT, Ended, Request, Status
from . import POLL_SECONDS
from .fallback import QuotaCheck
from .inputs import pinned_stages, resolve_dataset
from .launcher import Launcher, Outcome, since
from .model_copy import check_model, copy_model
from .model_weights import check_weights
from .targets import Target

# An annotation holds 256 KB in all. The run's record has the whole of each result.
_LONGEST_ERROR = 20_000

Images = Callable[[Deployment, Callable[[Progress], None]], dict[str, str]]


class Announcer:
    """Prints a launch's progress and outcomes, and publishes them as its status."""

    def __init__(self, publish: Callable[[Status], None]) -> None:
        self._publish = publish
        self._status = Status()

    def progress(self, stage: str, progress: Progress) -> None:
        if (stage, progress) != (self._status.stage, self._status.progress):
            print(clock(), f"{stage}: {progress}")
            tried = self._status.tried | ({} if progress.tried is None else {stage: progress.tried})
            began = self._status.stage_since if stage == self._status.stage else datetime.now(UTC)
            self._update(stage=stage, stage_since=began, progress=progress, tried=tried)

    def outcome(self, outcome: Outcome, bulky: Collection[str] = ()) -> None:
        print(clock(), f"{outcome.name}: {outcome.status} after {outcome.seconds:.0f} s", outcome.error or "")
        for note in outcome.result.get("notes", ()):
            print(clock(), f"{outcome.name}: {note}")
        kept = {key: value for key, value in outcome.result.items() if key not in bulky}
        result: dict[str, Any] = {"error": str(outcome.error)[-_LONGEST_ERROR:]} if outcome.error else kept
        if losses := result.get("losses"):
            result["losses"] = [losses[0], losses[-1]]
        ended = Ended(
            name=outcome.name,
            status=outcome.status,
            seconds=outcome.seconds,
            result=result,
            pool=outcome.pool,
            ended_at=datetime.now(UTC),
        )
        problems = tuple(outcome.error.problems) if isinstance(outcome.error, InputError) else ()
        self._update(ended=(*self._status.ended, ended), stage=None, progress=None, problems=problems)

    def _update(self, **changes: object) -> None:
        self._status = self._status.model_copy(update=changes)
        self._publish(self._status)


def _launch(
    deployment: Deployment,
    request: Request,
    target: Target,
    announcer: Announcer,
    prepare_images: Images | None,
    quota_problem: QuotaCheck | None = None,
) -> Iterator[Outcome]:
    workloads, root = deployment.workloads, deployment.storage
    assert workloads and root
    step, started = "model", time.monotonic()

    def on_progress(progress: Progress) -> None:
        announcer.progress(step, progress)

    try:
        if workloads.uses_model:
            on_progress(Progress(message=f"checking {workloads.model} and the data"))
            model, files = check_model(deployment)
            datasets = {name: resolve_dataset(args) for name, args in workloads.sources.items()}
            model, copied = copy_model(model, files, root, on_progress)
            notes = list(dict.fromkeys([*files.notes, *check_weights(model, deployment)]))
            notes += (note for dataset in datasets.values() for note in dataset.notes or ())
            stages = pinned_stages(deployment, model, datasets, target)
            result = {"source": model.source} | ({"notes": notes} if notes else {})
            yield Outcome(step, "done" if copied else "skipped", since(started), result)
        else:
            stages = pinned_stages(deployment, None, {}, target)

        if prepare_images:
            step, started = "images", time.monotonic()
            images = prepare_images(deployment, on_progress)
            yield Outcome(step, "done" if "built" in images.values() else "skipped", since(started), images)
    except (InputError, WorkError) as error:
        yield Outcome.of_failure(step, started, error)
        return

    launcher = Launcher(deployment, target, announcer.progress, POLL_SECONDS, quota_problem)
    yield from launcher.run(stages, only=request.stages, redo_before=request.redo_before)


def run(
    deployment: Deployment,
    request: Request,
    target: Target,
    announcer: Announcer,
    prepare_images: Images | None = None,
    quota_problem: QuotaCheck | None = None,
) -> int:
    """Run a launch and return the launcher's exit status."""
    kinds = deployment.workloads.kinds if deployment.workloads else {}
    for outcome in _launch(deployment, request, target, announcer, prepare_images, quota_problem):
        announcer.outcome(outcome, kinds.get(outcome.name, OWN).bulky)
        if outcome.error:
            return EXIT_WRONG_INPUT if isinstance(outcome.error, InputError) else EXIT_FAILED
    return 0
