"""Training's progress as Prometheus metrics. They come from the driver, which outlives a lost or hung worker."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

import ray
from pydantic.alias_generators import to_camel
from ray.util.metrics import Gauge

from ...specs.work.jobs import Progress
from ..by_hand import J
from ..entry import Reporter

# Ray exports every 10 seconds, and drops a gauge that has not been set since the last time.
_REFRESH_SECONDS = 4
_DESCRIPTIONS = {
    "step": "The latest step of training.",
    "steps": "The step at which training ends.",
    "loss": "The loss at the latest step.",
    "chip_tokens_per_second": "The tokens that each chip trained on in a second, at the latest step.",
    "share_of_peak": "The share of the chips' peak FLOPS that the latest step put to use.",
    "stalled_seconds": "Time on its machines since training last took a step.",
}


class Figures:
    """The gauges' values, updated from a series of progress reports."""

    def __init__(self, now: float) -> None:
        self._latest: dict[str, float] = {}
        self._moved = now

    def update(self, progress: Progress | None, now: float) -> dict[str, float]:
        if progress and (progress.is_waiting or progress.step not in (None, self._latest.get("step"))):
            self._moved = now
            self._latest |= progress.model_dump(include=set(_DESCRIPTIONS), exclude_none=True, by_alias=False)
        return self._latest | {"stalled_seconds": now - self._moved}


def with_gauges(train: Callable[[J, Reporter], dict[str, Any]], job: J, reporter: Reporter) -> dict[str, Any]:
    ray.init(address="auto")
    gauges = {name: Gauge(f"sliceyard_train_{name}", text) for name, text in _DESCRIPTIONS.items()}
    figures, ended = Figures(time.monotonic()), threading.Event()

    def publish(progress: Progress | None) -> None:
        for name, value in figures.update(progress, time.monotonic()).items():
            gauges[name].set(value)

    def follow() -> None:
        while not ended.wait(_REFRESH_SECONDS):
            report = None
            with contextlib.suppress(Exception):  # Storage that does not answer must not silence the stall's alert.
                report = reporter.read()
            publish(report.progress if report else None)

    follower = threading.Thread(target=follow, name="gauges", daemon=True)
    follower.start()
    try:
        result = train(job, reporter)
    finally:
        ended.set()
        follower.join(_REFRESH_SECONDS)
    if "losses" in result:  # A sweep has none of its own.
        last = {"step": result["steps"], "loss": result["losses"][-1]}
        figures_of_run = {name: result[to_camel(name)] for name in _DESCRIPTIONS if to_camel(name) in result}
        publish(Progress(message="done", **last, **figures_of_run))
    return result
