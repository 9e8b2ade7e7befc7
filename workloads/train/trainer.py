"""The training loop. It hands out a step while the one before still runs, so the devices never wait for the host."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax.sharding import NamedSharding, PartitionSpec

from ...specs.work.jobs import DivergedError, TuneJob
from ..model.mesh import BATCH, place, read
from ..model.network import Network
from .batches import Packer
from .examples import Batch
from .objectives import Objective
from .saving import Checkpoints, History
from .speed import Work, work_of
from .step import Packed, State, compile_step, optimizer_of, score

_STEPS_IN_FLIGHT = 2

OnStep = Callable[[int, dict[str, float], Work], None]
"""Takes a finished step's number, its figures and its work. It is called in a thread of its own."""


class Trainer:
    """A run from its newest checkpoint. `start` is the network before its first update, which is also the reference."""

    def __init__(self, start: Network, job: TuneJob, objective: Objective, steps: int, pack: Packer) -> None:
        self._start, self._settings, self._objective, self._steps = start, job.settings, objective, steps
        self._pack, self._checkpoints, optimizer = pack, Checkpoints(job), optimizer_of(job.settings, steps)
        self._step = compile_step(objective.terms, optimizer)
        whole = NamedSharding(start.mesh, PartitionSpec())
        # A copy, since each step reuses the arrays of its state.
        fresh = jax.jit(lambda it: State(jax.tree.map(jnp.copy, it), optimizer.init(it)), out_shardings=whole)
        self.resumed_from, self._state, stored = self._checkpoints.restore(fresh(start.updates))
        self.history: History = {name: list(stored.get(name, [None] * self.resumed_from)) for name in objective.figures}
        """Each figure's value at every step. None where an older release's checkpoint lacks it."""

    def train(self, examples: pa.Table, order: Iterable[np.ndarray], on_step: OnStep) -> Network:
        """Take the steps that no checkpoint covers, each on its rows of `examples`, and return the tuned network."""
        references, running = _References(self._start, examples.num_rows), collections.deque[Future[None]]()

        def finish(step: int, figures: jax.Array, work: Work) -> None:
            on_step(step, self._record(step, read(figures)), work)

        # All shapes now, so that one which does not fit the memory shows before the first step.
        for shape in self._pack.shapes if self.resumed_from < self._steps else ():
            batch = self._placed(self._pack.padding(shape))
            self._step.lower(self._state, self._start, batch, batch.lengths).compile()
        try:
            with ThreadPoolExecutor(1) as reader:
                for step, chosen in itertools.islice(enumerate(order, 1), self.resumed_from, None):
                    batch = self._placed(rows := self._pack(examples, chosen))
                    is_new = self._objective.has_reference and references.add(chosen, batch)
                    self._state, figures = self._step(self._state, self._start, batch, references.of(chosen))
                    running.append(
                        reader.submit(finish, step, figures, work_of(rows, self._start.architecture, is_new))
                    )
                    is_saved = step == self._steps or not step % self._settings.checkpoint_every_steps
                    while len(running) > (0 if is_saved else _STEPS_IN_FLIGHT):
                        running.popleft().result()
                    if is_saved:
                        self._checkpoints.save(step, self._state, {name: [*it] for name, it in self.history.items()})
        finally:
            self._checkpoints.close()
        return self._start.with_updates(self._state.updates)

    def _record(self, step: int, values: np.ndarray) -> dict[str, float]:
        figures = dict(zip(self._objective.figures, values.tolist(), strict=True))
        if not all(map(math.isfinite, figures.values())):
            raise DivergedError(f"The loss is {figures['losses']} at step {step}. Lower the stage's learningRate.")
        for name, value in figures.items():
            self.history[name].append(value)
        return figures

    def _placed(self, rows: Batch) -> Packed:
        mesh, passes = self._start.mesh, np.sum(rows.examples[0, :, 0] >= 0, dtype=np.int32)
        lengths = np.bincount(rows.sums[rows.sums >= 0], minlength=2 * self._settings.batch_size).astype(np.float32)
        whole = (place(np.asarray(it), mesh) for it in (passes, lengths.reshape(-1, 2)))
        return Packed(jax.tree.map(lambda it: place(it, mesh, [BATCH]), rows), *whole)

    def score(self, network: Network, table: pa.Table) -> np.ndarray:
        """Return the two sums of log-probabilities that a network gives each of a table's examples."""
        size = self._settings.batch_size
        batches = np.split(np.arange(table.num_rows), range(size, table.num_rows, size))
        found = [score(network, self._placed(self._pack(table, rows))) for rows in batches]
        return np.concatenate([read(it)[: len(rows)] for it, rows in zip(found, batches, strict=True)])


class _References:
    """The reference's two sums for each example. They stay on the devices, and are computed once in all epochs."""

    def __init__(self, reference: Network, count: int) -> None:
        self._reference, self._is_known = reference, np.zeros(count, bool)
        self._sums = place(np.zeros((count, 2), np.float32), reference.mesh)

    def add(self, examples: np.ndarray, batch: Packed) -> bool:
        """Score a batch unless all of its examples have been, and return whether it was."""
        if is_new := not self._is_known[examples].all():
            self._sums, self._is_known[examples] = _put(self._sums, examples, score(self._reference, batch)), True
        return is_new

    def of(self, examples: np.ndarray) -> jax.Array:
        return _take(self._sums, examples)


_put = jax.jit(lambda table, rows, values: table.at[rows].set(values), donate_argnums=0)
_take = jax.jit(lambda table, rows: table[rows])
