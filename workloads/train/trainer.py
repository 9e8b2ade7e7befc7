"""Tunix's DPO trainer, with a step that reads packed batches, and a history that survives a restart."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pyarrow as pa
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tunix.sft.dpo import dpo_trainer

from ...specs import storage
from ...specs.work.jobs import CHECKPOINTS_FOLDER, DivergedError, TuneJob
from ..model.mesh import BATCH, gather, place
from ..model.network import Network
from .batches import Packer
from .checkpoints import newest_checkpoint
from .examples import Batch
from .failures import DamagedCheckpointError, is_damage
from .losses import learning_rates
from .objectives import Objective
from .scorer import Scorer, log_probabilities, sum_over_passes

_CHECKPOINTS_KEPT = 2
_MAX_GRADIENT_NORM = 1.0


class Trainer(dpo_trainer.DPOTrainer):
    """The DPO trainer. `train` takes each step's rows of `pairs`, and skips the steps that a checkpoint covers."""

    def __init__(
        self,
        network: Network,
        job: TuneJob,
        objective: Objective,
        steps: int,
        mesh: Mesh,
        pairs: pa.Table,
        pack: Packer,
        on_step: Callable[[int, dict[str, float]], None],
    ) -> None:
        settings = job.settings
        config = dpo_trainer.DPOTrainingConfig(
            eval_every_n_steps=steps,
            data_sharding_axis=(BATCH,),  # pyright: ignore[reportArgumentType]
            checkpoint_root_directory=str(storage.locate(job.output) / CHECKPOINTS_FOLDER),
            checkpointing_options=ocp.CheckpointManagerOptions(
                should_save_fn=lambda step, _: step == steps or step % settings.checkpoint_every_steps == 0,
                max_to_keep=_CHECKPOINTS_KEPT,
                cleanup_tmp_directories=True,  # What a host was writing when it was taken away.
            ),
        )
        optimizer = optax.chain(
            optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
            optax.adamw(learning_rates(settings, steps), weight_decay=0),
        )
        # The reference is the policy before its first update, and shares its base weights.
        policy, self.start = Scorer(network, settings.batch_size), nnx.clone(network)
        try:
            super().__init__(policy, Scorer(self.start, settings.batch_size), optimizer, config)
        except Exception as error:
            if newest_checkpoint(job) and is_damage(error):
                raise DamagedCheckpointError from error
            raise
        restored = self._restored_custom_metadata or {}
        # Orbax and Tunix go on without a word if the history or the optimizer's state is lost.
        if {len(restored.get("losses", ())), int(gather(self.optimizer.step[...], mesh))} != {self.train_steps}:
            raise DamagedCheckpointError
        self.history: dict[str, list[float | None]] = {
            name: list(restored.get(name, [None] * self.train_steps)) for name in objective.figures
        }
        """Each figure's value at every step. None where an older release's checkpoint lacks it."""
        self._mesh, self._pairs, self._pack, self._on_step = mesh, pairs, pack, on_step
        self._objective, self._batch_size = objective, settings.batch_size
        self._references = np.full((pairs.num_rows, 2), np.nan if objective.has_reference else 0, np.float32)
        """The reference's log-probabilities of each pair's replies. NaN where they are yet to be computed."""

    def _batch(self, table: pa.Table, rows: np.ndarray) -> Batch:
        return Batch(*(place(array, self._mesh, [BATCH]) for array in self._pack(table, rows)))

    def _score(self, scorer: Any, batch: Batch) -> np.ndarray:
        return gather(log_probabilities(scorer, batch), self._mesh)

    def _prepare_inputs(self, training_input: Any) -> Any:
        batch = self._batch(self._pairs, training_input)
        if np.isnan(self._references[training_input]).any():  # Once for a pair, however many epochs there are.
            self._references[training_input] = self._score(self.ref_model, batch)
        return batch, place(self._references[training_input], self._mesh)

    def _train_step(self, model: nnx.Module, optimizer: nnx.Optimizer[Any], inputs: Any) -> tuple[Any, Any, Any]:
        batch, references = inputs
        structure, adapter, base = nnx.split(model, nnx.LoRAParam, ...)
        lengths = jax.ops.segment_sum(jnp.ones(batch.sums.size), batch.sums.ravel(), references.size).reshape(-1, 2)

        def share_of_loss(adapter: nnx.State, rows: Batch) -> tuple[jax.Array, jax.Array]:
            scorer: Any = nnx.merge(structure, adapter, base, copy=True)
            is_here = jnp.isin(jnp.arange(len(references)), rows.examples)
            own = jnp.where(is_here[:, None], scorer(rows), references)
            figures = jnp.mean(self._objective.terms(own, references, lengths) * is_here, axis=1)
            return figures[0], figures

        zero = jax.tree.map(jnp.zeros_like, adapter), jnp.zeros(len(self._objective.figures))
        differentiated = jax.grad(share_of_loss, has_aux=True)
        gradients, figures = sum_over_passes(lambda rows: differentiated(adapter, rows), batch, zero)
        optimizer.update(model, gradients)
        # Keep the adapter and the optimizer's state replicated. If XLA resharded them, the next step would recompile.
        whole = NamedSharding(self._mesh, PartitionSpec())
        for owner, kind in ((model, nnx.LoRAParam), (optimizer, nnx.OptState)):
            nnx.update(owner, jax.lax.with_sharding_constraint(nnx.state(owner, kind), whole))
        return figures[0], figures, optax.tree.norm(gradients)

    def _post_process_train_step(self, aux: Any) -> None:
        step, figures = (
            self.train_steps + 1,
            dict(zip(self._objective.figures, gather(aux, self._mesh).tolist(), strict=True)),
        )
        if not all(map(math.isfinite, figures.values())):
            raise DivergedError(f"The loss is {figures['losses']} at step {step}. Lower the stage's learningRate.")
        for name, value in figures.items():
            self.history[name].append(value)
        self._on_step(step, figures)

    def custom_checkpoint_metadata(self) -> dict[str, Any]:
        return {name: list(values) for name, values in self.history.items()}

    def score(self, network: Network, table: pa.Table) -> np.ndarray:
        """Return the two sums of log-probabilities that a network gives each of a table's examples."""
        size, scorer = self._batch_size, Scorer(network, self._batch_size)
        batches = np.split(np.arange(table.num_rows), range(size, table.num_rows, size))
        return np.concatenate([self._score(scorer, self._batch(table, rows))[: len(rows)] for rows in batches])
