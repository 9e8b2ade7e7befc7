"""The lines that a launch prints of each kind of result."""

from collections.abc import Callable, Iterator
from typing import Any

from ..clock import since
from . import accuracy
from .sharding import Sharding

Result = dict[str, Any]


def drops(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in counts.items() if count) or "none"


def of_data(result: Result) -> list[str]:
    return _of_rows(f"{result['trainPairs']} pairs to train on and {result['heldOutPairs']} held out", result)


def _of_rows(counts: str, result: Result) -> list[str]:
    return [
        f"{counts} ({result['layout']})",
        f"dropped: {drops(result['dropped'])}; truncated: {drops(result['truncated'])}",
        *result["dropExamples"],
    ]


def of_sft(result: Result) -> list[str]:
    counts = f"{result['trainConversations']} conversations to train on and {result['heldOutConversations']} held out"
    return [
        *_of_rows(counts, result),
        *_of_steps(result),
        f"held-out loss: {result['baseHeldOutLoss']:.4f} -> {result['heldOutLoss']:.4f}",
        *_of_files(result),
    ]


def of_training(result: Result) -> list[str]:
    return [
        *map(_of_trial, result.get("trials", ())),
        *_of_steps(result),
        f"held-out reward accuracy: {accuracy.describe(result['heldOutAccuracy'], result['heldOutPairs'])}",
        *filter(None, [accuracy.caution(result["heldOutPairs"])]),
        *_of_files(result),
    ]


def _of_trial(trial: Result) -> str:
    ending = trial.get("error") or accuracy.describe(trial["heldOutAccuracy"], trial["heldOutPairs"])
    return f"run {trial['run']} ({trial['title']}): {ending}" + ", the best" * trial["isBest"]


def _of_steps(result: Result) -> Iterator[str]:
    yield f"loss {result['losses'][0]:.4f} -> {result['losses'][-1]:.4f} in {result['steps']} steps"
    if result.get("shareOfPeak"):
        yield f"{speed(result, is_on_cpus=False)}, with {Sharding.of_result(result)}"


def speed(result: Result, is_on_cpus: bool) -> str:
    return ", ".join(f"{figure} {words}" for words, figure in speed_figures(result, is_on_cpus).items())


def speed_figures(result: Result, is_on_cpus: bool) -> dict[str, str]:
    """Return the figures that a run has of its speed, by the words that follow each."""
    unit = "CPU host" if is_on_cpus else "chip"
    formats = {
        "chipTokensPerSecond": (f"tokens a second on each {unit}", ",.0f"),
        "shareOfPeak": ("of its peak", ".1%"),
    }
    return {title: format(result[key], form) for key, (title, form) in formats.items() if result.get(key)}


def _of_files(result: Result) -> list[str]:
    return [f"{name}: {result[name]}" for name in ("adapter", "report") if name in result]


def of_evaluation(result: Result) -> list[str]:
    names = [*result["models"]]
    figures = (
        f"{title}: {', '.join(f'{name} {cell}' for name, cell in zip(names, cells, strict=True) if cell)}"
        for title, *cells in evaluation_figures(result)
    )
    counts = f"{result['prompts']} prompts, {result['unreadable']} of them unreadable: {result['predictions']}"
    return [counts, *figures, *evaluation_verdicts(result)]


def evaluation_figures(result: Result) -> list[list[str]]:
    """Return a row for each figure that was measured: its title, and then a cell for each model."""
    shares = {"exactMatch": "exact match", "pattern": "pattern", "validJson": "valid JSON", "cutOff": "cut off"}
    formats: dict[str, tuple[str, Callable[[float], str]]] = {
        "accuracy": ("reward accuracy", lambda it: accuracy.describe(it, result["pairs"])),
        **{key: (title, "{:.0%}".format) for key, title in shares.items()},
        "meanTokens": ("mean tokens", "{:.1f}".format),
    }
    models = result["models"].values()
    rows = [[title, *(show(it[key]) if key in it else "" for it in models)] for key, (title, show) in formats.items()]
    return [row for row in rows if any(row[1:])]


def evaluation_verdicts(result: Result) -> list[str]:
    """Return the sentences that say how far the figures can be trusted, and what the judge found."""
    lines = [f"earlier is run {result['earlierRun']}"] if "earlierRun" in result else []
    if pairs := result["pairs"]:
        lines.append(f'"the longer reply wins" is right on {accuracy.describe(result["longerWins"], pairs)}')
    if test := result.get("signTest"):
        counts = f"better on {test['better']} prompts and worse on {test['worse']}"
        lines.append(f"by reward, tuned against earlier is {counts} (sign test, p = {test['p']:.2g})")
    for name, it in result.get("judge", {}).items():
        counts = f"{it['wins']} won, {it['losses']} lost, {it['ties']} tied, {it['unparsed']} with no verdict"
        rates = f"win rate {it['winRate']:.0%}, or {it['lengthControlled']:.0%} at equal length"
        lines.append(f"judge, tuned against {name}: {counts}; {rates} (sign test, p = {it['p']:.2g})")
    return lines


def of_predictions(result: Result) -> list[str]:
    return [f"{result['rows']} rows, {result['unreadable']} of them unreadable: {result['predictions']}"]


def of_service(result: Result) -> list[str]:
    answered = f"{result['model']} answered, and is at {result['url']}"
    return [answered, *filter(None, [result.get("comparison")]), *of_traffic(result.get("traffic"))]


def of_traffic(traffic: Result | None) -> list[str]:
    """Return a line for each adapter of a `Traffic.summary`."""
    lines = []
    for it in traffic["adapters"] if traffic else ():
        share = f", with {it['percent']:g}% of the requests for :tuned" if it.get("percent", 100) < 100 else ""
        age = f", since {since(it['since'])}" if it["since"] else ""
        score = f"; accuracy {accuracy.describe(it['heldOutAccuracy'], n)}" if (n := it["heldOutPairs"]) else ""
        lines.append(f"{it['name']} is run {it['run']}{share}{age}{score}")
    return lines


def of_experiments(result: Result) -> list[str]:
    return [*result["table"].splitlines(), f"JUnit: {result['junit']}"]
