"""DPO on SmolLM2 in float32: our trainer, stock Tunix padded to a fixed length, and TRL, each in its own process.

All take the same batches of pairs of mixed length, for one epoch, so each step scores the reference too. Real tokens
are those of prompt + chosen and prompt + rejected. The first step, which compiles, is not timed.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from side_by_side import compare, measure_on_pairs, ours

from sliceyard.rehearsal.scale import DEFAULT_DATA
from sliceyard.specs.work.jobs import TrainJob
from sliceyard.specs.work.tuning import TrainArgs
from sliceyard.workloads.model.chat import ChatFormat
from sliceyard.workloads.train.examples import TOKEN_COLUMNS
from support import trl_peer
from support.models import real_model
from support.training import job_on, write_splits

STEPS, BATCH, LIMIT = 6, 4, 64


def spans() -> Callable[[], list[int]]:
    """Return a source of spans of text, whose lengths are log-normal about half of the limit, and cut at it."""
    random, rows = np.random.default_rng(0), map(json.loads, DEFAULT_DATA.read_text().splitlines())
    [text] = ChatFormat(real_model(), "").encode([" ".join(f"{row['prompt']} {row['rejected']}" for row in rows)])

    def span() -> list[int]:
        start = random.integers(len(text) - LIMIT)
        return text[start : start + int(np.clip(random.lognormal(np.log(LIMIT / 2), 0.6), 4, LIMIT))]

    return span


def make_job(folder: Path) -> TrainJob:
    span = spans()
    pairs = [{"pair_hash": n} | {column: span() for column in TOKEN_COLUMNS} for n in range(STEPS * BATCH + 1)]
    write_splits(folder / "pairs", pairs[:-1], pairs[-1:])
    return job_on(TrainJob, real_model(), folder, TrainArgs(batch_size=BATCH, learning_rate=1e-4))


def tunix(job: TrainJob, on_step: Callable[[], None]) -> list[float]:
    """Its losses are not compared: it ignores the model's rope_theta, and starts from another adapter."""
    import jax
    import optax
    import qwix
    from flax import nnx
    from tunix.models.llama3 import model, params
    from tunix.sft.dpo import dpo_trainer

    from sliceyard.specs.work.architecture import read_architecture

    shape = read_architecture(Path(job.model.source, "config.json"), "")
    config = model.ModelConfig(
        num_layers=shape.layers,
        vocab_size=shape.vocabulary,
        embed_dim=shape.width,
        hidden_dim=shape.mlp_width,
        num_heads=shape.heads,
        head_dim=shape.head_width,
        num_kv_heads=shape.kv_heads,
        rope_theta=shape.rope.theta,
        norm_eps=shape.norm_epsilon,
        weight_tying=True,
    )
    base = params.create_model_from_safe_tensors(job.model.source, config, None, np.float32)
    lora = qwix.LoraProvider(module_path=".*_proj", rank=job.settings.lora_rank, alpha=job.settings.lora_alpha)
    policy = qwix.apply_lora_to_model(base, lora, rngs=nnx.Rngs(0), **base.get_model_input())

    class Timed(dpo_trainer.DPOTrainer):
        def _post_process_train_step(self, aux: Any) -> None:
            jax.block_until_ready(aux)
            on_step()

    def padded(batch: list[dict[str, list[int]]]) -> dict[str, np.ndarray]:
        arrays = {}
        for part in ("prompt", "chosen", "rejected"):
            rows = [(row := pair[f"{part}_ids"], [-1] * (LIMIT - len(row))) for pair in batch]
            ids = np.array([pad + row if part == "prompt" else row + pad for row, pad in rows], np.int32)
            arrays |= {f"{part}_ids": ids.clip(0), f"{part}_mask": (ids >= 0).astype(np.int32)}
        return arrays

    settings = dpo_trainer.DPOTrainingConfig(beta=job.settings.beta, eval_every_n_steps=STEPS)
    Timed(policy, base, optax.adamw(job.settings.learning_rate), settings).train(
        map(padded, trl_peer.batches(job, STEPS))
    )
    return []


TRAINERS = {"ours": ours, "tunix": tunix, "trl": lambda job, on_step: trl_peer.losses(job, STEPS, on_step)}


def measure(name: str) -> None:
    measure_on_pairs(TRAINERS[name], make_job, STEPS, padded_length=2 * LIMIT)


if __name__ == "__main__":
    compare(__file__, TRAINERS, measure)
