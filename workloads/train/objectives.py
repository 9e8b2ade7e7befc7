"""What a run learns from: its examples, their loss, and its figures on the held-out ones."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...specs.errors import InputError
from ...specs.work.jobs import SftJob, TrainJob, TuneJob
from ..message import CONVERSATION
from ..model import weights
from ..model.network import Network
from ..model.tensors import read_adapter
from ..splits import read_split
from .examples import SEQUENCE_COLUMNS, TOKEN_COLUMNS, Layout, PairLayout, SequenceLayout
from .losses import loss_of

_LEAST_STOP_PROBABILITY = 0.05

Score = Callable[[Network, pa.Table], np.ndarray]
"""Returns the two sums of log-probabilities of each of a table's examples."""


class Objective(Protocol):
    layout: Layout
    has_reference: bool
    figures: tuple[str, ...]
    """The names of the figures of each step. The first is the loss."""

    def read(self, split: str) -> pa.Table: ...

    def terms(self, own: jax.Array, references: jax.Array, lengths: jax.Array) -> jax.Array:
        """Return each figure for each example, given the two sums of each. A step's figures are their means."""
        ...

    def held_out(self, score: Score, tuned: Network, start: Network, table: pa.Table) -> dict[str, Any]: ...


class Preferences:
    layout: Layout
    figures: tuple[str, ...] = ("losses", "chosenRewards", "rejectedRewards", "accuracies")

    def __init__(self, job: TrainJob) -> None:
        self._job, self._settings, self._loss = job, job.settings, loss_of(job.settings)
        self.layout, self.has_reference = PairLayout(self._loss.scores_shared_start), self._loss.has_reference

    def read(self, split: str) -> pa.Table:
        table = read_split(self._job.data, split, TOKEN_COLUMNS)
        return table if split == "train" else table.slice(0, self._settings.max_held_out_pairs)

    def terms(self, own: jax.Array, references: jax.Array, lengths: jax.Array) -> jax.Array:
        scores = self._loss.scores(own - references, own, lengths, self._settings.beta)
        return jnp.stack([self._loss.of_pairs(scores, self._settings), *scores.rewards.T, scores.margins > 0])

    def held_out(self, score: Score, tuned: Network, start: Network, table: pa.Table) -> dict[str, Any]:
        def margins(network: Network, reference: Network) -> np.ndarray:
            gains = score(network, table) - score(reference, table)
            return self._settings.beta * (gains[:, 0] - gains[:, 1])

        own = margins(tuned, start)
        result: dict[str, Any] = {"heldOutAccuracy": float((own > 0).mean()), "heldOutMargin": float(own.mean())}
        if rival := self._job.rival:
            try:
                folders = (rival.folder, rival.reference)
                theirs = margins(*(weights.with_adapter(tuned, read_adapter(it) if it else None) for it in folders))
                result["rivalAccuracy"] = {rival.folder.rpartition("/")[2]: float((theirs > 0).mean())}
            except InputError as error:  # The run is still good. The gate says that it could not compare.
                print(f"the served adapter was not scored: {error}", flush=True)
        return result | {"heldOutPairs": table.num_rows}


class Imitation:
    layout: Layout = SequenceLayout()
    figures: tuple[str, ...] = ("losses",)
    has_reference = False

    def __init__(self, job: SftJob) -> None:
        self._job = job

    def read(self, split: str) -> pa.Table:
        table = read_split(self._job.data, split, SEQUENCE_COLUMNS, CONVERSATION)
        table = table if split == "train" else table.slice(0, self._job.settings.max_held_out_conversations)
        return pa.table({name: pc.call_function("list_flatten", [table[name]]) for name in SEQUENCE_COLUMNS})

    def terms(self, own: jax.Array, references: jax.Array, lengths: jax.Array) -> jax.Array:
        # Over the mean length, so that each trained token of the step weighs the same.
        return -own.sum(axis=1)[None] / lengths.sum(axis=1).mean()

    def held_out(self, score: Score, tuned: Network, start: Network, table: pa.Table) -> dict[str, Any]:
        after, before, (words, ends) = (
            score(tuned, table),
            score(start, table),
            SequenceLayout.counts(table).sum(axis=0),
        )
        result: dict[str, Any] = {
            "heldOutLoss": float(-after.sum() / (words + ends)),
            "baseHeldOutLoss": float(-before.sum() / (words + ends)),
        }
        if not ends:
            return result | {
                "notes": ["no held-out reply ends within sft.maxTokens, so the model may not learn to stop"]
            }
        result["stopProbability"] = stop = float(np.exp(after[:, 1].sum() / ends))
        return result | ({"notes": [_does_not_stop(stop)]} if stop < _LEAST_STOP_PROBABILITY else {})


def _does_not_stop(probability: float) -> str:
    return (
        f"the tuned model has not learnt to stop: where a held-out reply ends, it gives its end-of-turn token a "
        f"probability of {probability:.2g}. If a base model's token was never trained, LoRA cannot mend that; start "
        "from the instruction-tuned model, or end turns with its eos_token in chat_template.jinja. Or else train longer"
    )


_OBJECTIVES: dict[type[TuneJob], Callable[[Any], Objective]] = {TrainJob: Preferences, SftJob: Imitation}


def objective_of(job: TuneJob) -> Objective:
    return _OBJECTIVES[type(job)](job)
