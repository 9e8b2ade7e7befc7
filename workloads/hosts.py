"""A pool as Ray sees it: what a job asks of each host, and the wait until enough slices are ready."""

import time
from typing import Any, NamedTuple

import ray
from ray.util import tpu

from ..specs.hardware.pool import Hosts
from ..specs.hardware.tpu import TpuPool
from ..specs.work.jobs import Backend, JobPool
from .entry import Reporter

_POLL_SECONDS = 2
_UNKNOWN_GPU_GIB = 16


def hosts_per_slice(pool: JobPool) -> int:
    return pool.count if isinstance(pool, Hosts) else pool.shape.hosts


def chips_per_host(pool: JobPool) -> int:
    return pool.gpus_per_host if isinstance(pool, Hosts) else pool.shape.machine.chips


def devices_per_chip(pool: JobPool) -> int:
    return 1 if isinstance(pool, Hosts) else pool.shape.chip.devices


def chip_gib(pool: JobPool) -> float:
    """Return the memory of one chip that JAX can use. A GPU of unknown memory is taken for a small one."""
    if isinstance(pool, Hosts):
        return pool.gpu_gib or _UNKNOWN_GPU_GIB
    return pool.shape.chip.usable_gib * pool.shape.chip.devices


def chip_tflops(pool: JobPool) -> float | None:
    return pool.gpu_tflops if isinstance(pool, Hosts) else pool.shape.chip.peak_tflops


def actor_options(pool: JobPool, chips: int) -> dict[str, Any]:
    """Return the Ray options for an actor that holds `chips` chips of one host."""
    if isinstance(pool, Hosts):
        return {"num_gpus": chips} if chips else {}
    return {"resources": {"TPU": chips}, "accelerator_type": pool.shape.chip.ray_type}


def jax_environment(backend: Backend) -> dict[str, Any]:
    """Return the runtime environment that lets a process use the chips. All other processes are kept off them."""
    return {"env_vars": {"JAX_PLATFORMS": {"tpu": "tpu,cpu", "gpu": "cuda,cpu", "cpu": "cpu"}[backend]}}


class Slices(NamedTuple):
    ready: int
    """The slices that are alive, complete and idle."""
    busy: int
    """The slices that are complete, but of which other work holds a chip."""
    broken: int
    """The slices of which only some hosts are alive."""

    def __str__(self) -> str:
        others = {"busy with other work": self.busy, "missing a host": self.broken}
        return ", ".join([f"{self.ready} ready", *(f"{count} {what}" for what, count in others.items() if count)])


def count_slices(pool: TpuPool) -> Slices:
    ready = tpu.get_num_ready_tpu_slices(pool.shape.topology, pool.shape.chip.ray_type)
    intact = tpu.get_num_tpu_slices(pool.shape.topology, pool.shape.chip.ray_type)
    ours = {"ray.io/tpu-topology": pool.shape.topology, "ray.io/accelerator-type": pool.shape.chip.ray_type}
    hosts = [node for node in ray.nodes() if node["Alive"] and ours.items() <= node["Labels"].items()]
    seen = len(set(map(tpu.get_tpu_slice_name_from_node, hosts)))
    return Slices(ready, max(0, intact - ready), max(0, seen - intact))


def await_slices(pool: JobPool, reporter: Reporter) -> tuple[int, int]:
    """Wait for the fewest slices that a job needs, and return (fewest, most) to use. The launcher limits the wait."""
    if not ray.is_initialized():
        ray.init(address="auto")
    if isinstance(pool, Hosts):
        return 1, 1  # A job on plain hosts is started only once they are all there.
    (least, most), reported = pool.slices_for_a_job, None
    while (slices := count_slices(pool)).ready < least:
        if slices != reported:
            wanted = f"{least} slices" if least > 1 else "a slice"
            reporter.progress(f"waiting for {wanted} of {pool.shape.topology}: {slices}", is_waiting=True)
            reported = slices
        time.sleep(_POLL_SECONDS)
    # Ray Train grows onto any complete slice, and would wait for ever for one that is busy.
    return least, min(most, slices.ready) if slices.busy else most
