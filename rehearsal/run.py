"""A rehearsal from start to end: checks, the model, the cluster, and a launcher to run on it."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock
from huggingface_hub import constants as hub
from huggingface_hub import hf_hub_download, snapshot_download

from ..launch.inputs import asking_hub, pinned_stages, resolve_dataset, resolve_model
from ..launch.launcher import Launcher, Outcome
from ..launch.model_weights import check_weights, hub_snapshot
from ..launch.shipping.job_code import zipped
from ..launch.shipping.uploads import with_archives
from ..specs import storage
from ..specs.deployment import Deployment
from ..specs.errors import InputError, WorkError
from ..specs.work.jobs import Dataset, Model, Progress
from ..specs.work.settings import SourceArgs, source_kind
from ..specs.work.weight_files import choose_weight_files
from . import preflight
from .cluster import local_cluster
from .scale import DEFAULT_MODEL, needs_random_model, other_hosts, scale_down
from .sold_out import SoldOut, offers_named


class Rehearsal(NamedTuple):
    notes: list[str]
    outcomes: Iterator[Outcome]
    """The outcome of each stage. The stages run as this iterator is consumed."""


@contextlib.contextmanager
def rehearse(
    deployment: Deployment,
    folder: Path,
    on_progress: Callable[[str, Progress], None],
    *,
    model: str | None = None,
    sources: Mapping[str, str] = {},
    without: Collection[str] = (),
) -> Iterator[Rehearsal]:
    """Start a local cluster and yield the rehearsal. The service and all other processes end with the `with` block.

    Pass the workloads as the stack declares them, before local paths are replaced by uploads. `sources` has the
    training data of the stages that are not to read the shipped set, and `without` the pools that have no machines.
    """
    if not (planned := deployment.workloads) or not planned.stages:
        raise InputError.at("sliceyard:workloads", "has no stage, so there is nothing to rehearse; see the dev stack")
    if (model or sources) and not planned.uses_model:
        raise InputError.at("--model" if model else "--data", "no stage of this stack would use it; leave it out")
    sold_out = offers_named(deployment, without)
    for extra, is_needed in (("rehearse", planned.uses_model), ("rllib", planned.rllib)):
        if is_needed:
            preflight.check_libraries(extra)
    folder = folder.absolute()
    with _locking(folder):
        preflight.check_disk(folder)
        pinned, parameters, notes = _model(deployment, model, folder, sold_out) if planned.uses_model else (None, 0, [])
        hosts = other_hosts(deployment, sold_out)
        sources = {stage: _source(source) for stage, source in sources.items()}
        deployment, more_notes = scale_down(deployment, parameters, pinned and pinned.source, sources, sold_out)
        assert deployment.workloads
        workloads, archives = with_archives(deployment.workloads, str(folder), "code")
        for path, code in archives.items():
            storage.write_bytes(folder / path, zipped(code))
        deployment = deployment.model_copy(update={"workloads": workloads, "storage": str(folder)})
        datasets = {stage: _dataset(settings) for stage, settings in workloads.sources.items()}
        notes += (note for dataset in datasets.values() for note in dataset.notes or ())
        if pinned and source_kind(pinned.source) == "hub" and not _is_cached(pinned):
            preflight.check_disk(Path(hub.HF_HUB_CACHE), download=2 * parameters)
            on_progress("model", Progress(message=f"downloading {pinned.name}"))
            with asking_hub(pinned.source):
                hub_snapshot(pinned, offline=False)
        if pinned:
            notes += check_weights(pinned, deployment)

        on_progress("cluster", Progress(message="starting Ray"))
        with local_cluster([*deployment.pools.values(), *hosts], folder / "ray.log", {"HF_HUB_OFFLINE": "1"}) as ray:
            target = SoldOut(ray, deployment, sold_out) if sold_out else ray
            stages = pinned_stages(deployment, pinned, datasets, target)
            yield Rehearsal(notes + more_notes, Launcher(deployment, target, on_progress, poll_seconds=0.5).run(stages))


def _model(deployment: Deployment, model: str | None, folder: Path, sold_out: set[str]) -> tuple[Model, int, list[str]]:
    """Return the model to rehearse with, its number of parameters, and a note if it is not a real one."""
    notes = []
    if not model and needs_random_model(deployment, sold_out):
        from .random_model import write_random_model

        model = str(write_random_model(folder / "tiny-random-model"))
        notes.append("a tiny random model stands in, as a real one does not fit each host here; its replies are noise")
    pinned, architecture = resolve_model(_source(model or DEFAULT_MODEL), prefer_cache=True)
    preflight.check_memory(architecture, pinned.name)
    return pinned, architecture.parameters, notes


def _source(given: str) -> str:
    """Return an absolute path if `given` exists, or else the Hub name. Raise InputError if it is neither."""
    if source_kind(given) == "bucket":
        raise InputError.at(given, "a rehearsal does not reach the cloud; copy it here with `gcloud storage cp -r`")
    path = Path(given).expanduser()
    if path.exists():
        return str(path.absolute())
    if source_kind(given) == "local":
        raise InputError.at(given, "does not exist, and is not a Hub name (owner/name)")
    return given


def _dataset(settings: SourceArgs) -> Dataset:
    """Return the dataset to rehearse on. For a Hub dataset, use the cached files, or else download only the first."""
    if source_kind(settings.source) != "hub":
        return resolve_dataset(settings)
    source = settings.source
    with contextlib.suppress(OSError, InputError):
        cached = snapshot_download(source, repo_type="dataset", local_files_only=True, allow_patterns="")
        return _downloaded(settings, cached, ())
    whole = resolve_dataset(settings)
    first = whole.files[0]
    with asking_hub(source):
        downloaded = hf_hub_download(source, first, repo_type="dataset")
    return _downloaded(settings, downloaded.removesuffix(first), whole.notes or ())


def _downloaded(settings: SourceArgs, folder: str, notes: tuple[str, ...]) -> Dataset:
    """Return the part of a Hub dataset that is in `folder`. What the folder lacks is not reported as missing."""
    part = resolve_dataset(settings.model_copy(update={"source": folder}))
    names = ", ".join(str(Path(file).relative_to(folder)) for file in part.files)
    return part.model_copy(update={"notes": (*notes, f"{settings.source}: a rehearsal reads only {names}")})


@contextlib.contextmanager
def _locking(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise WorkError(f"Another rehearsal is using {folder}. Wait for it, or give another --dir.") from None
    except OSError as error:
        raise InputError.at(folder, f"cannot be used as a folder ({error.strerror}); give another --dir") from None
    with lock:
        yield


def _is_cached(model: Model) -> bool:
    """Return whether the cache has the weights and the tokenizer. An interrupted download leaves some of the files."""
    try:
        folder = hub_snapshot(model, offline=True)
        choose_weight_files([path.name for path in folder.iterdir()], folder.joinpath, model.name)
    except (OSError, InputError):
        return False
    return all((folder / f"tokenizer{part}.json").exists() for part in ("", "_config"))
