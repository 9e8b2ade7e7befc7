"""What each training worker does. It is the same on a TPU slice and on one CPU device."""

import itertools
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
from jax.sharding import Mesh
from tunix.sft.dpo import dpo_trainer

from ...specs import storage
from ...specs.architecture import read_architecture
from ...specs.errors import WorkError
from ...specs.jobs import ADAPTER_NAME, CHECKPOINTS_FOLDER, TrainJob
from ..entry import Reporter
from ..model import files, weights
from ..model.mesh import gather, make_mesh, place
from ..model.network import Lora
from .batches import Batch, Padder, read_split, training_order
from .scorer import PairScorer

_CHECKPOINTS_KEPT = 2
_MAX_GRADIENT_NORM = 1.0


class _Trainer(dpo_trainer.DPOTrainer):
    """Tunix's DPO trainer, with a loss history that is on time and survives a restart."""

    def __init__(
        self, policy: PairScorer, job: TrainJob, steps: int, mesh: Mesh, on_step: Callable[[int, float], None]
    ) -> None:
        settings = job.settings
        config = dpo_trainer.DPOTrainingConfig(
            beta=settings.beta,
            eval_every_n_steps=steps,
            checkpoint_root_directory=str(storage.locate(job.output) / CHECKPOINTS_FOLDER),
            checkpointing_options=ocp.CheckpointManagerOptions(
                should_save_fn=lambda step, _: step == steps or step % settings.checkpoint_every_steps == 0,
                max_to_keep=_CHECKPOINTS_KEPT,
            ),
        )
        optimizer = optax.chain(
            optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
            optax.adamw(optax.linear_schedule(settings.learning_rate, 0, steps), weight_decay=0),
        )
        # The reference is the policy before its first update. They share the base weights and the compiled
        # program, so the first loss is ln 2 in any precision.
        super().__init__(policy, nnx.clone(policy), optimizer, config)
        self.with_loss_fn(_loss_among_metrics, has_aux=True)
        self.losses: list[float] = list((self._restored_custom_metadata or {}).get("losses", []))
        self._mesh = mesh
        self._on_step = on_step

    def _prepare_inputs(self, training_input: Any) -> Any:
        # Tunix does not assemble global arrays itself once the reference's log-probabilities are global.
        placed = {name: place(array, self._mesh, ["fsdp"]) for name, array in training_input.items()}
        return super()._prepare_inputs(placed)

    def _post_process_train_step(self, aux: Any) -> None:
        if not math.isfinite(loss := float(aux["loss"])):
            raise WorkError(f"The loss is {loss} at step {len(self.losses) + 1}. Lower train.learningRate.")
        self.losses.append(loss)
        self._on_step(len(self.losses), loss)

    def custom_checkpoint_metadata(self) -> dict[str, Any]:
        return {"losses": list(self.losses)}

    def reward_margins(self, batch: Batch) -> np.ndarray:
        """For each pair, how much more than the base the policy prefers the chosen reply."""
        example = self._prepare_inputs(batch)
        chosen, rejected = dpo_trainer.compute_logps(
            self.model,
            example.input_ids,
            example.positions,
            example.attention_mask,
            example.logits_to_keep,
            example.completion_mask,
            images=None,
        )
        margins = (chosen - example.ref_chosen_logps) - (rejected - example.ref_rejected_logps)
        return self.dpo_config.beta * gather(margins, self._mesh)


def _loss_among_metrics(
    model: nnx.Module, train_example: Any, algorithm: str, beta: float, label_smoothing: float
) -> tuple[jax.Array, dict[str, jax.Array]]:
    loss, metrics = dpo_trainer.dpo_loss_fn(model, train_example, algorithm, beta, label_smoothing=label_smoothing)
    return loss, {**metrics, "loss": loss}


def _check_devices(job: TrainJob) -> None:
    backend, count = jax.default_backend(), jax.device_count()
    if backend != job.backend or (backend == "tpu" and count != job.pool.shape.chips):
        raise WorkError(
            f"JAX sees {count} {backend} devices, but pool {job.pool.name} has {job.pool.shape.chips} "
            f"chips on {job.backend}. Another process may hold them, or a host is missing."
        )


def _held_out_margins(trainer: _Trainer, table: pa.Table, pad: Padder, batch_size: int) -> np.ndarray:
    # The last batch is filled with the first rows again, and their results are cut off.
    starts = range(0, table.num_rows, batch_size)
    batches = (pad(table, np.arange(start, start + batch_size) % table.num_rows) for start in starts)
    return np.concatenate([trainer.reward_margins(batch) for batch in batches])[: table.num_rows]


def tune(job: TrainJob, reporter: Reporter) -> dict[str, Any] | None:
    """Train from the newest checkpoint, if there is one. The first process exports and returns the result."""
    _check_devices(job)
    settings, is_first = job.settings, jax.process_index() == 0
    progress = reporter.progress if is_first else lambda message, **figures: None

    progress("loading the model")
    folder = files.fetch(job.model)
    architecture = read_architecture(folder / "config.json", job.model.name)
    mesh = make_mesh(architecture, jax.devices())
    lora = Lora(settings.lora_rank, settings.lora_alpha)
    dtype = jnp.bfloat16 if job.backend == "tpu" else jnp.float32
    policy = weights.load(folder, architecture, lora, mesh, dtype, settings.seed)

    pairs = read_split(job.data, "train")
    held_out = read_split(job.data, "held_out").slice(0, settings.max_held_out_pairs)
    pad = Padder(pairs, held_out)
    steps = math.ceil(settings.epochs * pairs.num_rows / settings.batch_size)
    steps = min(steps, settings.max_steps or steps)
    order = itertools.islice(training_order(pairs.num_rows, settings.batch_size, settings.seed), steps)

    progress("compiling")
    with mesh:  # Tunix finds the mesh only where this puts it, not where jax.set_mesh does.
        trainer = _Trainer(
            PairScorer(policy, pad.reply_width),
            job,
            steps,
            mesh,
            lambda step, loss: progress("training", step=step, steps=steps, loss=loss),
        )
        resumed_from = trainer.train_steps
        trainer.train(pad(pairs, rows) for rows in order)
        progress("scoring the held-out pairs")
        margins = _held_out_margins(trainer, held_out, pad, settings.batch_size)
    adapter = weights.extract_adapter(policy, lora, mesh)
    if not is_first:
        return None

    adapter_folder = str(storage.locate(job.output) / "adapters" / ADAPTER_NAME)
    weights.write_adapter(adapter, adapter_folder, job.model.name)
    return {
        "losses": trainer.losses,
        "steps": steps,
        "adapter": adapter_folder,
        "heldOutAccuracy": float((margins > 0).mean()),
        "heldOutMargin": float(margins.mean()),
        "heldOutPairs": held_out.num_rows,
        "resumedFromStep": resumed_from,
        "mesh": dict(mesh.shape),
    }
