"""The figures of an evaluation, from its rows. A row that could not be read fails every check."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from ...specs.work import accuracy
from ...specs.work.evaluation import BASE, EARLIER
from ...specs.work.service_settings import TUNED
from ..predict.parts import IS_REPEAT, Row
from .judge import VERDICTS, without_reasoning
from .statistics import at_equal_length, sign_test

_SCORES = {"win": 1.0, "tie": 0.5, "loss": 0.0}
_COUNTED_AS = {"win": "wins", "loss": "losses", "tie": "ties", "unparsed": "unparsed"}


def _is_json(text: str) -> bool:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return False
    return True


class Figures:
    def __init__(self, models: list[str], pattern: str | None) -> None:
        self._pattern, self._counts = re.compile(pattern) if pattern else None, Counter[str]()
        self._sums: dict[str, defaultdict[str, float]] = {name: defaultdict(float) for name in models}
        self._leads = Counter[int]()
        """For each prompt, by its hash: on how many more of its pairs the tuned model is right than the earlier run."""
        self._verdicts: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        self._longer_wins, self._first_faults = 0.0, dict[str, str]()

    def add(self, row: Row) -> None:
        for fault in {"error", "unscored"} & row.keys():
            self._counts[fault] += 1
            self._first_faults.setdefault(fault, f"{row.get('where', 'row ' + str(row['row']))}: {row[fault]}")
        if "chosenTokens" in row:
            self._add_pair(row)
        if row.get(IS_REPEAT):
            return
        self._counts["prompts"] += 1
        expected = row.get("expected", row.get("chosen"))
        self._counts["expected"] += expected is not None
        for name, sums in self._sums.items() if "error" not in row else ():
            reply = without_reasoning(row[name])
            sums["exactMatch"] += expected is not None and reply == without_reasoning(expected)
            sums["pattern"] += bool(self._pattern and self._pattern.search(reply))
            sums["validJson"] += _is_json(reply)
            sums["ended"] += row[f"{name}Finish"] == "stop"
            sums["tokens"] += row[f"{name}Tokens"]
        self._counts["answered"] += "error" not in row
        for other, verdict in row.get(VERDICTS, {}).items():
            ours, theirs = (len(without_reasoning(row[it])) for it in (TUNED, other))
            self._verdicts[other].append((verdict, ours - theirs))

    def _add_pair(self, row: Row) -> None:
        self._counts["pairs"] += 1
        chosen, rejected = row["chosenTokens"], row["rejectedTokens"]
        self._longer_wins += 0.5 if chosen == rejected else chosen > rejected
        is_right = {name: row[f"{name}Margin"] > 0 for name in self._sums if name != BASE}
        for name, value in is_right.items():
            self._sums[name]["accuracy"] += value
        if EARLIER in is_right:
            self._leads[hash(json.dumps(row["prompt"]))] += is_right[TUNED] - is_right[EARLIER]

    def result(self) -> dict[str, Any]:
        counts = self._counts
        result: dict[str, Any] = {"prompts": counts["prompts"], "unreadable": counts["error"], "pairs": counts["pairs"]}
        result["models"] = {name: self._of_model(name) for name in self._sums}
        if counts["pairs"]:
            result["longerWins"] = self._longer_wins / counts["pairs"]
        if self._leads:
            better, worse = (sum(sign * lead > 0 for lead in self._leads.values()) for sign in (1, -1))
            result["signTest"] = {"better": better, "worse": worse, "p": sign_test(better, worse)}
        return result | (
            {"judge": {name: _judged(it) for name, it in self._verdicts.items()}} if self._verdicts else {}
        )

    def _of_model(self, name: str) -> dict[str, float]:
        sums, counts = self._sums[name], self._counts
        wholes = {
            "accuracy": counts["pairs"] * (name != BASE),
            "exactMatch": counts["expected"] and counts["expected"] + counts["error"],
            "pattern": counts["prompts"] * bool(self._pattern),
            "validJson": counts["prompts"],
        }
        shares = {figure: sums[figure] / whole for figure, whole in wholes.items() if whole}
        lengths = {
            "cutOff": 1 - sums["ended"] / counts["prompts"],
            "meanTokens": sums["tokens"] / max(1, counts["answered"]),
        }
        return shares | lengths

    def notes(self) -> Iterator[str]:
        counts, first = self._counts, self._first_faults
        if counts["error"]:
            yield f"{counts['error']} rows could not be read, and fail every check; the first is {first['error']}"
        if counts["unscored"]:
            yield f"{counts['unscored']} pairs could not be scored; the first is {first['unscored']}"
        if 0 < counts["expected"] < counts["answered"]:
            yield f"exact match counts only the {counts['expected']} prompts that have an expected reply"
        if counts["prompts"] < accuracy.FEW_PAIRS:
            yield f"figures from fewer than {accuracy.FEW_PAIRS} prompts say little"


def _judged(verdicts: list[tuple[str, int]]) -> dict[str, Any]:
    """Return the judge's figures. A comparison with no verdict counts as a tie, so that it helps neither model."""
    counts, scores = Counter(verdict for verdict, _ in verdicts), [_SCORES.get(verdict, 0.5) for verdict, _ in verdicts]
    return {name: counts[verdict] for verdict, name in _COUNTED_AS.items()} | {
        "winRate": sum(scores) / len(scores),
        "lengthControlled": round(at_equal_length(scores, [longer_by for _, longer_by in verdicts]), 4),
        "p": sign_test(counts["win"], counts["loss"]),
    }
