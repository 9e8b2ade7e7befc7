"""Supervised tuning of SmolLM2 in float32: our trainer and TRL's, each in its own process.

Both take the same batches of conversations, of one to three turns of mixed length, and train on the replies. TRL pads
a batch to its longest, since its packing needs FlashAttention. The first step, which compiles, is not timed.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from dpo import BATCH, STEPS, spans
from side_by_side import compare, ours

from sliceyard.specs.work.jobs import SftJob
from sliceyard.specs.work.tuning import SftArgs
from sliceyard.workloads.conversations.conversation import CONTEXT, TRAINED
from support import trl_peer
from support.models import real_model
from support.training import job_on, write_splits

TRAINERS = {"ours": ours, "trl": lambda job, on_step: trl_peer.losses(job, STEPS, on_step)}


def make_job(folder: Path) -> SftJob:
    span, random, rows = spans(), np.random.default_rng(0), []
    for number in range(STEPS * BATCH + 1):
        turns = [(span(), mark) for _ in range(random.integers(1, 4)) for mark in (CONTEXT, TRAINED)]
        tokens, marks = [it for turn, _ in turns for it in turn], [mark for turn, mark in turns for _ in turn]
        rows.append({"conversation_hash": number, "sequences": [tokens], "trained": [marks]})
    write_splits(folder / "conversations", rows[:-1], rows[-1:])
    return job_on(SftJob, real_model(), folder, SftArgs(source="none", batch_size=BATCH))


def measure(name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        job, ends = make_job(Path(scratch)), []
        losses = TRAINERS[name](job, lambda: ends.append(time.perf_counter()))
        lengths = np.array([[len(it["sequences"]) for it in batch] for batch in trl_peer.batches(job, STEPS)[1:]])
    filled = lengths.sum() / (BATCH * lengths.max(axis=1).sum())
    print(json.dumps({"rate": lengths.sum() / (ends[-1] - ends[0]), "losses": losses, "filled": filled}))


if __name__ == "__main__":
    compare(__file__, TRAINERS, measure)
