"""A run as one HTML page, which holds no script and loads nothing."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from ...specs import storage
from ...specs.work import accuracy, summaries
from ...specs.work.kinds import EVALUATE
from ...specs.work.sharding import Sharding
from ...specs.work.stages import Stage
from .charts import BOX, Chart, line_chart
from .records import read_record
from .runs import REPORT_PAGE, Run, records_of

_Result = dict[str, Any]


def write_reports(root: str, stages: Sequence[Stage]) -> None:
    """Write the page of each of the launch's finished runs, with what later stages have found out about its adapter."""
    users = [(it, adapter.key) for it in stages if (adapter := getattr(it.job, "adapter", None))]
    later = [(key, record.result) for stage, key in users if (record := read_record(stage))]
    evaluations = records_of(root, EVALUATE.name)  # Of launches in which another run was the last, too.
    for stage in (it for it in stages if it.kind.makes_adapter):
        runs = {stage.title_of(it): Run(root, record) for it in stage.runs if (record := read_record(it))}
        for run in runs.values():
            own = [result for key, result in later if key == run.record.key]
            earlier = [it.result for it in evaluations if run.is_used_by(it)][-1:]
            page = render(run, own + earlier, runs if stage.trials else {})
            storage.write_bytes(storage.locate(f"{run.folder}/{REPORT_PAGE}"), page.encode(errors="replace"))


def render(run: Run, later: Sequence[_Result] = (), trials: Mapping[str, Run] = {}) -> str:
    """Return a run's page. `later` are the results of stages that used its adapter, and `trials` its sweep's runs."""
    result, data = run.record.result, (record := run.data()) and record.result
    rewards = {side: _curve(run, f"{side}Rewards") for side in ("chosen", "rejected")}
    evaluation = next((it for it in later if "models" in it), None)
    samples = (evaluation or next((it for it in later if "samples" in it), {})).get("samples", [])
    source = resources.files(str(__package__)).joinpath("report.html.jinja").read_text()
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    return template.render(
        run=run,
        figures=_figures(result, run.record.job.get("backend") == "cpu"),
        cautions=[*filter(None, [run.score and accuracy.caution(run.score[1])]), *result.get("notes", ())],
        layout=Sharding.of_result(result),
        box=BOX,
        charts={"Loss": line_chart({"loss": result["losses"]}), "Reward": line_chart(rewards)},
        trials=[(title, it.record.key, it.score and accuracy.describe(*it.score)) for title, it in trials.items()],
        sweep_charts=_sweep_charts(trials),
        evaluation=evaluation,
        summaries=summaries,
        replies=samples,
        data=data,
        counts=data and _counts(data),
    ).lstrip()


def _curve(run: Run, name: str) -> list[float | None]:
    return run.record.result.get("curves", {}).get(name, [])


def _sweep_charts(trials: Mapping[str, Run]) -> dict[str, Chart | None]:
    losses = {title: run.record.result["losses"] for title, run in trials.items()}
    accuracies = {title: _curve(run, "accuracies") for title, run in trials.items()}
    return {"Loss of each trial": line_chart(losses), "Accuracy on each step's pairs": line_chart(accuracies)}


def _figures(result: _Result, is_on_cpus: bool) -> dict[str, object]:
    scores = {"held-out accuracy": result["heldOutAccuracy"]} if "heldOutAccuracy" in result else {}
    for rival, score in result.get("rivalAccuracy", {}).items():
        scores[f"run {rival.partition('-')[0]}, served then, on the same pairs"] = score
    pairs, figures = result.get("heldOutPairs", 0), dict[str, object]()
    for name, score in scores.items():
        figures[f"{name} (95% interval {accuracy.range_of(score, pairs)})"] = accuracy.count_of(score, pairs)
    others = {
        "heldOutMargin": ("mean held-out margin", ".3f"),
        "heldOutLoss": ("held-out loss", ".3f"),
        "baseHeldOutLoss": ("the base model's held-out loss", ".3f"),
    }
    figures |= {title: format(result[key], form) for key, (title, form) in others.items() if key in result}
    figures |= summaries.speed_figures(result, is_on_cpus)
    return figures | {"last loss": f"{result['losses'][-1]:.4f}", "steps": result["steps"]}


def _counts(data: _Result) -> list[tuple[str, int]]:
    noun = "Pairs" if "trainPairs" in data else "Conversations"
    return [
        (f"{noun} trained on", data[f"train{noun}"]),
        (f"{noun} held out", data[f"heldOut{noun}"]),
        *([(f"Dropped: {reason}", count) for reason, count in data["dropped"].items()] or [("Dropped", 0)]),
        *((f"Cut short: {part}", count) for part, count in data["truncated"].items() if count),
    ]
