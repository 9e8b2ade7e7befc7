"""How fast a run is: its tokens a second on each chip, and the share of that chip's peak that it uses."""

import statistics
import time
from typing import NamedTuple

import numpy as np

from ...specs.work.architecture import Architecture
from .examples import Batch


class Work(NamedTuple):
    tokens: int
    flops: float


def work_of(rows: Batch, model: Architecture, with_reference: bool) -> Work:
    """Return the work that a step needs. Padding does not count, nor do the adapter and what is computed again."""
    seen = rows.positions[rows.examples >= 0].astype(np.int64) + 1
    head = model.vocabulary * model.width * int((rows.sums >= 0).sum())
    weights = model.layers * model.layer_parameters * len(seen) + head
    windows = (model.attention_of(layer)[0] for layer in range(model.layers))
    attention = 2 * model.heads * model.head_width * sum(int(seen.clip(max=window).sum()) for window in windows)
    # Going back, a frozen weight needs one product, and attention two.
    forward = 1 + with_reference
    return Work(len(seen), 2.0 * ((forward + 1) * weights + (forward + 2) * attention))


class Speedometer:
    def __init__(self, chips: int, peak_tflops: float | None) -> None:
        self._chips, self._peak = chips, peak_tflops
        self._last: float | None = None
        self._readings: list[dict[str, float]] = []

    def add(self, work: Work) -> dict[str, float]:
        """Return the speed of a step that has just ended. The first, which compiles, has none."""
        last, self._last = self._last, time.perf_counter()
        if last is None:
            return {}
        chip_seconds = self._chips * (self._last - last)
        share = {"share_of_peak": work.flops / chip_seconds / (1e12 * self._peak)} if self._peak else {}
        self._readings.append({"chip_tokens_per_second": work.tokens / chip_seconds} | share)
        return self._readings[-1]

    def medians(self) -> dict[str, float]:
        """Return each figure's median over the steps, which a checkpoint or a new width's compilation hardly moves."""
        names = self._readings[0] if self._readings else ()
        return {name: statistics.median(it[name] for it in self._readings) for name in names}
