"""The devices that a job trains on: that JAX sees them all, and what each can hold and do."""

from typing import NamedTuple

import jax

from ...specs.errors import WorkError
from ...specs.work.architecture import Architecture
from ...specs.work.jobs import Backend, JobPool
from ...specs.work.sharding import GIB
from ..hosts import chip_gib, chip_tflops, chips_per_host, devices_per_chip

# Estimates, which no chip has confirmed. A GPU whose peak is not listed is taken for a small one.
_COMPILE_SECONDS, _USUAL_SHARE_OF_PEAK, _SMALL_PEAK_TFLOPS = 60, 0.4, 100


class Device(NamedTuple):
    room: float
    """The bytes that a layout may fill."""
    room_for_products: float
    """The bytes that a step may fill if it keeps its layers' products."""
    flops_in_a_compilation: float
    """The work that it could have done while a step compiled."""
    per_chip: int = 1
    peak_tflops: float | None = None
    """The peak of its whole chip."""

    def tokens_in_a_compilation(self, model: Architecture) -> float:
        return self.flops_in_a_compilation / (6 * model.parameters)


# A host's memory is not known alike to all workers. So on CPUs only a small model is copied, and any other is split.
# There a step compiles in some 7 seconds, and trains at some 100 GFLOPS.
_CPU = Device(GIB, 2 * GIB, flops_in_a_compilation=7 * 100e9)


def device_of(pool: JobPool, backend: Backend) -> Device:
    """Return what one of a pool's devices has. In a rehearsal that is a CPU, whatever the pool."""
    if backend == "cpu":
        return _CPU
    per_chip, peak = devices_per_chip(pool), chip_tflops(pool)
    room, flops = GIB * chip_gib(pool) / per_chip, _USUAL_SHARE_OF_PEAK * 1e12 * (peak or _SMALL_PEAK_TFLOPS) / per_chip
    return Device(room, room, _COMPILE_SECONDS * flops, per_chip, peak)


def check_devices(pool: JobPool, backend: Backend, workers: int) -> None:
    """Raise unless JAX has joined all the workers and sees all their chips."""
    found, count = jax.default_backend(), jax.device_count()
    devices = workers * chips_per_host(pool) * devices_per_chip(pool)
    if found != backend or (found != "cpu" and count != devices):
        raise WorkError(
            f"JAX sees {count} {found} devices, but pool {pool.name} has {devices} "
            f"devices on {backend}. Another process may hold them, or a host is missing."
        )
    if jax.process_count() != workers:
        raise WorkError(f"JAX has joined {jax.process_count()} of the {workers} workers, which would train apart.")
