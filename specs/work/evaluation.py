"""Settings of the `evaluate` stage, and its gate: the figures that a run must reach before it is served."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_camel

from ..base import Count, Number, Positive, Spec, Text
from ..errors import Problem, show
from .service_settings import TUNED, RunName
from .settings import PredictArgs

BASE, EARLIER = "base", "earlier"
_Share = Annotated[Number, Field(ge=0, le=1)]


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("may hold a key, which would show in plans; remove that, and set the secret judgeApiKey")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{show(url)} is not an OpenAI base URL; write one like https://judge.example/v1")
    return url.rstrip("/").removesuffix("/chat/completions")


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{show(pattern)} is not a regular expression of Python's: {error}") from None
    return pattern


class Judge(Spec):
    url: Annotated[Text, AfterValidator(_check_url)]
    """The base URL of an OpenAI API, as `https://judge.example/v1`. Its key is the secret `judgeApiKey`. The prompts
    and the replies are sent there."""
    model: Text
    """The judge's model, as that API names it."""
    criteria: Annotated[str, Field(min_length=1, max_length=8000)] = "It is more helpful, correct and clear."
    """What makes one reply better than another."""


class Gate(Spec):
    """What the tuned model must reach. If it does not, the launch ends, and what is being served stays."""

    min_accuracy: _Share | None = None
    """The least reward accuracy."""
    min_exact_match: _Share | None = None
    """The least share of replies that are the expected one."""
    min_pattern: _Share | None = None
    """The least share of replies that match `evaluate.pattern`."""
    min_valid_json: _Share | None = None
    """The least share of replies that are valid JSON."""
    max_cut_off: _Share | None = None
    """The largest share of replies that reach `maxReplyTokens` without ending."""
    max_mean_tokens: Positive | None = None
    """The largest mean length of a reply."""
    min_win_rate: _Share | None = None
    """The least win rate before the judge, both as it is and at equal length, against the base model and `against`."""


class EvaluateArgs(PredictArgs):
    TO_SHORTEN = "lower evaluate.batchSize"

    source: Text | None = None
    """A file of prompts, conversations or pairs: a path or `gs://`. Default: the held-out split."""
    max_prompts: Count | None = 1000
    """Read no more rows than this."""
    against: RunName | None = None
    """An earlier run, as `sliceyard runs` names it, to compare the tuned model with."""
    pattern: Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_check_pattern)] | None = None
    """A regular expression to look for in each reply."""
    judge: Judge | None = None
    """Have another model say which of two replies is better."""
    gate: Gate | None = None
    """Fail the launch before `serve` if the tuned model misses one of these figures."""

    def problems(self, *, has_tuned: bool, has_pairs: bool) -> Iterator[Problem]:
        """Yield a problem for each setting that has nothing to act on."""
        gate = self.gate or Gate()
        for key, value in {"against": self.against, "judge": self.judge, "gate": self.gate}.items():
            if value and not has_tuned:
                yield Problem(key, "has no tuned model to judge; add `sft`, `train` or `serve.adapter`")
        needs = {
            "minAccuracy": (gate.min_accuracy, has_pairs or self.source, "pairs; add `data`, or set evaluate.source"),
            "minPattern": (gate.min_pattern, self.pattern, "evaluate.pattern; set that"),
            "minWinRate": (gate.min_win_rate, self.judge, "evaluate.judge; set that"),
        }
        for key, (limit, is_met, what) in needs.items():
            if limit is not None and not is_met:
                yield Problem(f"gate.{key}", f"needs {what}, or remove this")

    def unmet(self, result: dict[str, Any]) -> Iterator[str]:
        """Yield a sentence for each figure of the gate that a result misses. One that was not measured is missed."""
        figures = result["models"].get(TUNED, {}) | {"winRate": _lowest_win_rate(result.get("judge", {}).values())}
        for name, limit in (it for it in self.gate or () if it[1] is not None):
            bound, _, figure = name.partition("_")
            setting = f"evaluate.gate.{to_camel(name)} is {limit:g}"
            if (value := figures.get(to_camel(figure))) is None:
                yield f"{setting}, and too few rows have what that figure needs"
            elif value < limit if bound == "min" else value > limit:
                yield f"{setting}, and the tuned model has {value:.3f}"


def _lowest_win_rate(judged: Collection[dict[str, Any]]) -> float | None:
    """Return the lowest of the judge's rates, or None if it gave no verdict on most comparisons with some model."""
    if any(it["unparsed"] > it["wins"] + it["losses"] + it["ties"] for it in judged):
        return None
    return min((it[rate] for it in judged for rate in ("winRate", "lengthControlled")), default=None)
