"""Our trainer beside others, each in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sliceyard.specs.work.jobs import TrainJob
from sliceyard.workloads.hosts import chip_tflops
from support import trl_peer

Trainer = Callable[[TrainJob, Callable[[], None]], list[float]]
"""Trains, calls its second argument after each step, and returns the losses."""


def ours(job: TrainJob, on_step: Callable[[], None]) -> list[float]:
    import jax

    from sliceyard.workloads.train.worker import tune

    reporter: Any = SimpleNamespace(progress=lambda _, **figures: "step" in figures and on_step())
    result = tune(job, reporter) or {}
    if share := result.get("shareOfPeak"):
        peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 2**30
        print(f"ours: {share:.0%} of {chip_tflops(job.pool)} TFLOPS, and {peak:.1f} GiB at most", file=sys.stderr)
    return result["losses"]


def measure_on_pairs(train: Trainer, make_job: Callable[[Path], TrainJob], steps: int, padded_length: int) -> None:
    """Print a trainer's real tokens a second after its first step, for `compare` to read."""
    with tempfile.TemporaryDirectory() as scratch:
        job, ends = make_job(Path(scratch)), []
        losses = train(job, lambda: ends.append(time.perf_counter()))
        pairs = [pair for batch in trl_peer.batches(job, steps)[1:] for pair in batch]
    tokens = sum(len(pair["prompt_ids"]) + sum(map(len, pair.values())) for pair in pairs)
    filled = tokens / (2 * len(pairs) * padded_length)
    print(json.dumps({"rate": tokens / (ends[-1] - ends[0]), "losses": losses, "filled": filled}))


def compare(script: str, trainers: Iterable[str], measure: Callable[[str], None]) -> None:
    """Run the script once for each trainer and print the ratios, or, in such a run, measure that trainer."""
    if sys.argv[1:]:
        measure(sys.argv[1])
        return
    found = {
        name: json.loads(subprocess.check_output([sys.executable, script, name]).splitlines()[-1]) for name in trainers
    }
    own = found.pop("ours")
    print(f"ours: {own['rate']:.1f} real tokens/s; the examples fill {own['filled']:.0%} of the padded length")
    for name, peer in found.items():
        print(f"{name}: {peer['rate']:.1f} real tokens/s; ours is {own['rate'] / peer['rate']:.2f}x")
    for name, losses in (("ours", own["losses"]), ("trl", found["trl"]["losses"])):
        print(f"losses, {name}:", *(f"{loss:.5f}" for loss in losses))
