"""DPO on one H100 of 80 GB, at Qwen3-4B's shapes with random bfloat16 weights: our trainer, and TRL in two settings.

All take the same batches of 16 pairs, for one epoch, so each step scores the reference too. Prompts and replies are
log-normal about half of their default limits. Chosen and rejected replies draw on different tokens, so that the loss
falls. `trl` has TRL's default of gradient checkpointing, and `trl-kept` keeps its activations, for 4 pairs at a time.
Real tokens are those of prompt + chosen and prompt + rejected. The first step, which compiles, is not timed.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from side_by_side import compare, measure_on_pairs, ours

from sliceyard.rehearsal.random_model import write_tokenizer
from sliceyard.specs.work.jobs import TrainJob
from sliceyard.specs.work.settings import DataArgs
from sliceyard.specs.work.tuning import TrainArgs
from support import trl_peer
from support.abstract_step import QWEN3_4B
from support.training import job_on, on_a_gpu, write_splits

STEPS, SETTINGS, LIMITS = 12, TrainArgs(learning_rate=2e-6), DataArgs(source="none")
MODEL = "SLICEYARD_BENCHMARK_MODEL"


def write_model(folder: Path) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda"):
        config = transformers.AutoConfig.for_model(**QWEN3_4B)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()
    write_tokenizer(folder)


def make_job(folder: Path) -> TrainJob:
    random, limits = np.random.default_rng(0), (LIMITS.max_prompt_tokens, *[LIMITS.max_reply_tokens] * 2)

    def span(part: int) -> list[int]:
        length = int(np.clip(random.lognormal(np.log(limits[part] / 2), 0.6), 4, limits[part]))
        return random.integers(1000 * part + 4, 1000 * (part + 1), length).tolist()

    pairs = [
        {"pair_hash": number, "prompt_ids": span(0), "chosen_ids": span(1), "rejected_ids": span(2)}
        for number in range(STEPS * SETTINGS.batch_size + 1)
    ]
    write_splits(folder / "pairs", pairs[:-1], pairs[-1:])
    return on_a_gpu(job_on(TrainJob, os.environ[MODEL], folder, SETTINGS))


TRAINERS = {
    "ours": ours,
    "trl": lambda job, on_step: trl_peer.losses(job, STEPS, on_step, gradient_checkpointing=True),
    "trl-kept": lambda job, on_step: trl_peer.losses(job, STEPS, on_step, pieces=4),
}


def measure(name: str) -> None:
    measure_on_pairs(TRAINERS[name], make_job, STEPS, LIMITS.max_prompt_tokens + LIMITS.max_reply_tokens)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as model:
        if os.environ.setdefault(MODEL, model) == model:
            write_model(Path(model))
        compare(__file__, TRAINERS, measure)
