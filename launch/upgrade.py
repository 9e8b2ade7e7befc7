"""The upgrade of runs whose tokens are of version 1, which was right for some models and files and wrong for others.

Only tokenizing again tells which. So the data stage runs once more, under a second key, and compares its tokens with
the earlier ones. If they are the same, later stages keep their keys and are skipped. If not, their keys follow from the
second key, so they run again beside the earlier runs, which stay as they are.
"""

import contextlib
import functools
from collections.abc import Callable

from pydantic import ValidationError

from ..specs import storage
from ..specs.work.jobs import JOB_FILE, SAME_AS_EARLIER, DataJob, EarlierPairs, Model, PredictJob, TrainJob
from ..specs.work.stages import Stage, run_folder, second_key
from .history.records import RunRecord, record_in
from .model_weights import release_loaded_other_weights

_DOUBTS = {
    False: "was trained on tokens that its model's chat template does not produce",
    None: "was trained by an earlier sliceyard, and its tokens have not been checked",
}
_MANUAL = "see docs/upgrades.md"


def with_earlier_runs(plan: Callable[..., list[Stage]], root: str) -> list[Stage]:
    """Return the stages to launch, given the runs that `root` holds. `plan` is `plan_stages`, with its inputs bound."""
    stages = plan()
    if data := next((stage for stage in stages if isinstance(stage.job, DataJob)), None):
        record, is_same = record_in(data.job.output), _has_same_tokens(root, data.key)
        earlier = EarlierPairs(folder=data.job.output, made_at=record and record.finished_at)
        anew = plan(earlier=earlier, retrain=True)
        # A run on the second key shows that the tokens differ, even once the data runs have been deleted.
        trained = (run for it in anew if isinstance(it.job, TrainJob) for run in it.runs)
        retrain = is_same is False or any(record_in(it.job.output) for it in trained)
        if retrain or is_same or _is_version_1(data, record):
            first, *later = anew if retrain else plan(earlier=earlier)
            stages = [first._replace(replan=functools.partial(with_earlier_runs, plan, root)), *later]
    return [stage._replace(notes=_notes(stage, stages, root)) for stage in stages]


def doubt_about(train: RunRecord, root: str) -> str | None:
    """Return a warning if a training run's tokens are wrong or unchecked, or None if they are right."""
    is_same = bool(train.job.get("tokensVersion")) or _has_same_tokens(root, train.job["data"].rpartition("/")[2])
    return None if is_same else f"run {train.key} {_DOUBTS[is_same]}; {_MANUAL}"


def _has_same_tokens(root: str, data_key: str) -> bool | None:
    """Return whether a data run of version 1 has the current version's tokens, or None if that is not known."""
    record = record_in(run_folder(root, "data", second_key(data_key)))
    return record.result.get(SAME_AS_EARLIER) if record else None


def _is_version_1(data: Stage, record: RunRecord | None) -> bool:
    """Return whether a data run's tokens are of version 1. A run with no record yet is judged by its job file."""
    if record:
        return not record.job.get("tokensVersion")
    with contextlib.suppress(ValidationError):
        job = storage.read(storage.locate(data.job.output) / "attempts" / "1" / JOB_FILE, DataJob)
        return bool(job and not job.tokens_version)
    return False


def _notes(stage: Stage, stages: list[Stage], root: str) -> tuple[str, ...]:
    """Return warnings about the run of version 1 that a stage reuses, or whose adapter it uses."""
    adapter, notes = getattr(stage.job, "adapter", None), []
    is_pinned = adapter and not any(run.job.output == adapter.run for it in stages for run in it.runs)
    folder = stage.job.output if stage.kind.makes_adapter else adapter.run if adapter and is_pinned else None
    if folder and (train := record_in(folder)) and not train.job.get("tokensVersion"):
        notes += filter(None, [doubt_about(train, root)])
        tuned = Model.model_validate(train.job["model"])
        if tuned.revision != getattr(stage.job, "model", tuned).revision:
            notes.append(f"run {train.key} was trained before the files of {tuned.name} were changed; {_MANUAL}")
        elif release_loaded_other_weights(tuned):
            notes.append(f"run {train.key} was trained on the weights of a stray file of its model; {_MANUAL}")
    if isinstance(stage.job, PredictJob) and _has_unchecked_prompts(stage.job, stages):
        notes.append(f"these replies are from an earlier sliceyard, which read and cut some prompts wrongly; {_MANUAL}")
    return tuple(notes)


def _has_unchecked_prompts(job: PredictJob, stages: list[Stage]) -> bool:
    """Return whether a version 1 prediction's prompts are unchecked: not held-out ones, or cut shorter than those."""
    if not (record := record_in(job.output)) or record.job.get("tokensVersion"):
        return False
    data = next((it.job for it in stages if isinstance(it.job, DataJob) and it.job.output == job.data), None)
    return not (data and data.settings.max_prompt_tokens <= job.settings.max_prompt_tokens)
