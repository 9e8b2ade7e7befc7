"""How much of an adapter's effect is left in a merged model, measured from the files that were written."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...specs import storage
from ...specs.work.jobs import CONVERSATIONS_FOLDER
from ..message import CONVERSATION
from ..model.decoder import score_streamed
from ..splits import read_split
from ..train.examples import SEQUENCE_COLUMNS, TOKEN_COLUMNS
from .source import Source, read_values


class _Text(NamedTuple):
    tokens: list[int]
    signs: list[int]
    """How each token's log-probability counts towards its example's margin: 1, -1 or 0."""


def held_out_examples(data: str, count: int) -> list[list[_Text]]:
    """Return the shortest held-out examples of a data run. Raise WorkError if they are gone."""
    if (storage.locate(data) / CONVERSATIONS_FOLDER).is_dir():
        rows = read_split(data, "held_out", SEQUENCE_COLUMNS, CONVERSATION).select(SEQUENCE_COLUMNS).to_pydict()
        examples = [
            [_Text(tokens, [*map(bool, marks)]) for tokens, marks in zip(*row, strict=True)]
            for row in zip(*rows.values(), strict=True)
        ]
    else:
        rows = read_split(data, "held_out", TOKEN_COLUMNS).select(TOKEN_COLUMNS).to_pydict()
        examples = [
            [_Text(prompt + it, [0] * len(prompt) + [sign] * len(it)) for it, sign in ((chosen, 1), (rejected, -1))]
            for prompt, chosen, rejected in zip(*rows.values(), strict=True)
        ]
    return sorted(examples, key=lambda texts: max(len(it.tokens) for it in texts))[:count]


def margin_kept(source: Source, merged: Path, examples: list[list[_Text]]) -> dict[str, Any]:
    """Return the mean margin over the base model with the adapter and after the merge, and the share that is kept."""
    base, written = source.tensors_in(source.folder), source.tensors_in(merged)

    def margins(read: Callable[[str], np.ndarray]) -> np.ndarray:
        scores = iter(score_streamed(read, source.architecture, [it.tokens for texts in examples for it in texts]))
        return np.array([sum(next(scores).astype(float) @ it.signs[1:] for it in texts) for texts in examples])

    before = margins(lambda name: read_values(base[name]))
    exact = margins(lambda name: source.tuned(name, base[name])) - before
    kept = margins(lambda name: read_values(written[name])) - before
    # A slope, since the mean of margins that differ in sign may be near zero.
    share = float(kept @ exact / (exact @ exact)) if exact.any() else None
    figures = {"adapterMargin": float(exact.mean()), "mergedMargin": float(kept.mean()), "marginKept": share}
    return figures | {"examples": len(examples)}
