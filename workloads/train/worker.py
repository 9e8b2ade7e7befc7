"""What each training worker does. It is the same on TPU slices, on GPUs and on one CPU device."""

import itertools
import math
from typing import Any

import jax

from ...specs.errors import WorkError
from ...specs.work.architecture import read_architecture
from ...specs.work.jobs import TuneJob
from ..entry import Reporter
from ..hosts import chips_per_host, devices_per_chip, hosts_per_slice
from ..model import files, weights
from ..model.mesh import BATCH, axis_size, make_mesh, precision
from ..model.tensors import Lora, read_adapter, write_adapter
from .batches import Packer, training_order
from .objectives import objective_of
from .tracking import tracking
from .trainer import Trainer


def _check_devices(job: TuneJob, workers: int) -> None:
    backend, count = jax.default_backend(), jax.device_count()
    devices = workers * chips_per_host(job.pool) * devices_per_chip(job.pool)
    if backend != job.backend or (backend != "cpu" and count != devices):
        raise WorkError(
            f"JAX sees {count} {backend} devices, but pool {job.pool.name} has {devices} "
            f"devices on {job.backend}. Another process may hold them, or a host is missing."
        )
    if jax.process_count() != workers:
        raise WorkError(f"JAX has joined {jax.process_count()} of the {workers} workers, which would train apart.")


def tune(job: TuneJob, reporter: Reporter, workers: int = 1) -> dict[str, Any] | None:
    """Train, from the newest checkpoint if any. Process 0 exports the adapter and returns the result; others, None."""
    _check_devices(job, workers)
    settings, is_first = job.settings, jax.process_index() == 0
    progress = reporter.progress if is_first else lambda message, **figures: None
    slices = max(1, workers // hosts_per_slice(job.pool))

    objective = objective_of(job)
    examples, held_out = objective.read("train"), objective.read("held_out")

    progress(f"loading the model on {workers} hosts" if workers > 1 else "loading the model")
    folder = files.fetch(job.model)
    architecture = read_architecture(folder / "config.json", job.model.name)
    mesh = make_mesh(architecture, jax.devices(), slices)
    lora, dtype = Lora(settings.lora_rank, settings.lora_alpha), precision(job.backend)
    policy = weights.load(folder, architecture, lora, mesh, dtype, settings.seed)
    policy = weights.with_adapter(policy, read_adapter(job.start.folder)) if job.start else policy

    steps = math.ceil(settings.epochs * examples.num_rows / settings.batch_size)
    steps = min(steps, settings.max_steps or steps)
    endless = training_order(examples.num_rows, settings.batch_size, settings.seed)
    tried, order = itertools.tee(itertools.islice(endless, steps))
    pack = Packer.fit(objective.layout, [examples, held_out], tried, settings.batch_size, axis_size(mesh, BATCH))

    progress("compiling")
    # Tunix finds the mesh only where `with mesh` puts it, not where jax.set_mesh does.
    with mesh, tracking(job, is_first) as tracker:

        def on_step(step: int, figures: dict[str, float]) -> None:
            progress("training", step=step, steps=steps, loss=figures["losses"])
            tracker.log(step, figures)

        trainer = Trainer(policy, job, objective, steps, mesh, examples, pack, on_step)
        resumed_from = trainer.train_steps
        trainer.train(order)
        progress(f"scoring {held_out.num_rows} held-out examples")
        scores = objective.held_out(trainer.score, policy, trainer.start, held_out)
        tracker.summarize({name: it for name, it in scores.items() if isinstance(it, float)})
    adapter = weights.extract_adapter(policy, lora)
    if not is_first:
        return None

    adapter_folder = job.product.folder
    write_adapter(adapter, adapter_folder, job.model.name)
    curves = dict(trainer.history)
    return {
        "losses": curves.pop("losses"),
        "curves": curves,
        "steps": steps,
        "adapter": adapter_folder,
        **scores,
        "resumedFromStep": resumed_from,
        "mesh": {axis: mesh.shape[axis] for axis in ("fsdp", "tp")},
        "slices": slices,
        "workers": workers,
    }
