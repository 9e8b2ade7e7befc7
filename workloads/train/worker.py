"""What each training worker does. It is the same on TPU slices, on GPUs and on one CPU device."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
from pydantic.alias_generators import to_camel

from ...specs import storage
from ...specs.work.architecture import read_architecture
from ...specs.work.jobs import TuneJob
from ...specs.work.sharding import Load
from ..compile_cache import cache_name, jax_cache
from ..entry import Reporter
from ..hosts import hosts_per_slice
from ..model import files, weights
from ..model.mesh import BATCH, axis_size, make_mesh, precision
from ..model.tensors import Lora, read_adapter, write_adapter
from .batches import Packer, training_order
from .devices import check_devices, device_of
from .objectives import objective_of
from .speed import Speedometer, Work
from .tracking import tracking
from .trainer import Trainer

_COMPILED_FOLDER = "compiled"


@contextlib.contextmanager
def _compile_cache(job: TuneJob, is_first: bool) -> Iterator[Callable[[], object]]:
    """Yield a function that saves the compiled programs beside the checkpoints. A run that ends needs them no more."""
    folder = storage.locate(job.output) / _COMPILED_FOLDER
    with jax_cache(f"{folder}/{cache_name(job, 'jaxlib')}.tar") as cache:
        yield cache.try_to_save if is_first else lambda: None
    if is_first:
        storage.remove(folder)


def tune(job: TuneJob, reporter: Reporter, workers: int = 1) -> dict[str, Any] | None:
    """Train, from the newest checkpoint if any. Process 0 exports the adapter and returns the result; others, None."""
    check_devices(job.pool, job.backend, workers)
    settings, is_first, device = job.settings, jax.process_index() == 0, device_of(job.pool, job.backend)
    progress = reporter.progress if is_first else lambda message, **figures: None
    slices = max(1, workers // hosts_per_slice(job.pool))

    objective = objective_of(job)
    examples, held_out = objective.read("train"), objective.read("held_out")
    sizes = [objective.layout.sizes(table) for table in (examples, held_out)]

    progress(f"loading the model on {workers} hosts" if workers > 1 else "loading the model")
    folder = files.fetch(job.model)
    architecture = read_architecture(folder / "config.json", job.model.name)
    load = Load(architecture, settings.lora_rank, max(int(it[:, 0].max()) for it in sizes), settings.batch_size)
    sharding = load.choose(jax.device_count() // slices, device.room, slices)
    mesh, lora = make_mesh(sharding, jax.devices()), Lora(settings.lora_rank, settings.lora_alpha)
    start = weights.load(folder, architecture, lora, mesh, precision(job.backend), settings.seed)
    start = weights.with_adapter(start, read_adapter(job.start.folder)) if job.start else start
    load = load.at_its_fastest(sharding, device.room_for_products)
    start = dataclasses.replace(start, keeps_products=load.keeps_products)

    steps = math.ceil(settings.epochs * examples.num_rows / settings.batch_size)
    steps = min(steps, settings.max_steps or steps)
    tried, order = itertools.tee(
        itertools.islice(training_order(examples.num_rows, settings.batch_size, settings.seed), steps)
    )
    rows, attention = axis_size(mesh, BATCH), start.attention
    compile_cost = sharding.tp * device.tokens_in_a_compilation(architecture)
    pack = Packer(objective.layout, settings.batch_size, rows, attention.block, attention.costly_width, compile_cost)
    pack = pack.fit(sizes, tried, steps)
    speed = Speedometer(jax.device_count() // device.per_chip, device.peak_tflops)

    progress("compiling")
    with tracking(job, is_first) as tracker, _compile_cache(job, is_first) as save_compiled:

        def on_step(step: int, figures: dict[str, float], work: Work) -> None:
            progress("training", step=step, steps=steps, loss=figures["losses"], **speed.add(work))
            tracker.log(step, figures)
            save_compiled()

        trainer = Trainer(start, job, objective, steps, pack)
        tuned = trainer.train(examples, order, on_step)
        progress(f"scoring {held_out.num_rows} held-out examples")
        scores = objective.held_out(trainer.score, tuned, start, held_out)
        tracker.summarize({name: it for name, it in scores.items() if isinstance(it, float)})
    if not is_first:
        return None

    write_adapter(weights.extract_adapter(tuned, lora), job.product.folder, job.model.name)
    curves = dict(trainer.history)
    return {
        "losses": curves.pop("losses"),
        "curves": curves,
        "steps": steps,
        "adapter": job.product.folder,
        **scores,
        **{to_camel(name): it for name, it in speed.medians().items()},
        "resumedFromStep": trainer.resumed_from,
        "mesh": {"fsdp": sharding.fsdp, "tp": sharding.tp},
        "copies": sharding.copies,
        "slices": slices,
        "workers": workers,
    }
