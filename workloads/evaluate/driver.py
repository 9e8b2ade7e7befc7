"""The `evaluate` stage: a prediction with more models and with scores, and then the judge and the figures."""

from typing import Any

from ...specs.work.jobs import PREDICTIONS_FILE, EvaluateJob
from ..data.noting import abridged, collecting_notes
from ..entry import Reporter
from ..predict.driver import SAMPLES, answer, sample_of
from ..predict.parts import Parts
from .figures import Figures
from .judge import Judge
from .replica import ScoringReplica
from .rows import read_cases


def evaluate(job: EvaluateJob, reporter: Reporter) -> dict[str, Any]:
    judge = job.settings.judge and Judge(job.settings.judge)
    if judge:
        reporter.progress("trying the judge")
        judge.check()
    reporter.progress("reading the prompts")
    parts = Parts(job)
    with collecting_notes() as notes:
        count, unanswered = parts.cut(read_cases(job))
    if unanswered:
        answer(job, unanswered, count, reporter, ScoringReplica)
    if judge:
        for part in range(count):
            reporter.progress(f"judging part {part + 1} of {count}")
            if judge.add_verdicts(rows := parts.output(part), [*job.models]):
                parts.answer(part, rows)

    figures, samples = Figures([*job.models], job.settings.pattern), []
    for row in parts.join(count):
        figures.add(row)
        if len(samples) < SAMPLES and (sample := sample_of(row, job)):
            samples.append(sample)
    notes = [*abridged(notes), *figures.notes(), *_notes_on_models(job)]
    return {
        **figures.result(),
        **({"earlierRun": job.earlier_run.key} if job.earlier_run else {}),
        "samples": samples,
        "predictions": f"{job.output}/{PREDICTIONS_FILE}",
        "resumedParts": count - len(unanswered),
        **({"notes": notes} if notes else {}),
    }


def _notes_on_models(job: EvaluateJob) -> list[str]:
    tuned, earlier = job.adapter, job.earlier_run
    if not (tuned and earlier) or tuned.thinking == earlier.thinking:
        return []
    return [f"run {earlier.key} was trained with another `thinking`, and is prompted as the tuned model is"]
