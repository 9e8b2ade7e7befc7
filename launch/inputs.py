"""Pins the model and the data to their content, so that a stage's key changes when they do."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import HfApi, errors, hf_hub_download, try_to_load_from_cache

from ..specs import storage
from ..specs.deployment import Deployment
from ..specs.errors import InputError, Problem, WorkError, refuse
from ..specs.work.architecture import Architecture, read_architecture
from ..specs.work.jobs import Adapter, Dataset, Model
from ..specs.work.settings import PredictArgs, SourceArgs, source_kind
from ..specs.work.sources import choose_files
from ..specs.work.stages import Stage
from ..specs.work.workloads import Workloads
from .history.runs import Run, intact_run
from .model_weights import is_refused
from .shipping.files import content_hash, data_files, descriptions, model_files, prompt_files, reading
from .stages import plan_stages
from .sweeps import best_trial
from .targets import Target
from .upgrade import with_earlier_runs

_SECTION = "sliceyard:workloads"
_PINNED, _NAMED = f"{_SECTION}.serve.adapter", f"{_SECTION}.serve.adapters"


@contextlib.contextmanager
def asking_hub(name: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        fix = "accept its terms on huggingface.co and give a token (HF_TOKEN, or the secret hfToken)"
        raise InputError.at(name, f"is gated; {fix}") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError.at(name, "has no config.json; give a model in Hugging Face's format") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        fix = "check the spelling, give a token if it is private, or write a folder as ./PATH"
        raise InputError.at(name, f"is not on the Hugging Face Hub; {fix}") from None
    except (httpx.HTTPError, OSError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise WorkError(f"{name} could not be fetched from the Hugging Face Hub: {cause}") from None


def resolve_model(source: str, *, prefer_cache: bool = False) -> tuple[Model, Architecture]:
    """Return the pinned model and its architecture. With `prefer_cache`, a cached Hub model needs no network."""
    if source_kind(source) == "hub":
        with asking_hub(source):
            cached = try_to_load_from_cache(source, "config.json") if prefer_cache else None
            config = Path(cached if isinstance(cached, str) else hf_hub_download(source, "config.json"))
        # The cache keeps each commit's files in a folder named after it.
        return Model(name=source, source=source, revision=config.parent.name), read_architecture(config, source)
    folder = storage.locate(source)
    with reading(source):
        architecture = read_architecture(folder / "config.json", source)
        revision = content_hash(model_files(source))
    return Model(name=folder.name.replace(":", "-"), source=source, revision=revision), architecture


def resolve_dataset(settings: SourceArgs) -> Dataset:
    source = settings.source
    if source_kind(source) == "hub":
        with asking_hub(source):
            info = HfApi().dataset_info(source)
        names = (file.rfilename for file in info.siblings or [])
        files, notes = choose_files(names, settings.split, source, settings.USUAL_SPLIT)
        return Dataset(source=source, revision=str(info.sha), files=tuple(files), notes=tuple(notes) or None)
    with reading(source):
        paths, notes = data_files(settings)
        revision = content_hash(paths | descriptions(paths))
    return Dataset(source=source, revision=revision, files=tuple(map(str, paths.values())), notes=tuple(notes) or None)


def pinned_stages(
    deployment: Deployment, model: Model | None, datasets: Mapping[str, Dataset], target: Target
) -> list[Stage]:
    """Return the stages to launch, after hashing the prompts and finding the runs that the settings name."""
    workloads, root = deployment.workloads, deployment.storage
    assert workloads and root
    prompts, adapter = {}, None
    for source in filter(None, (args.source for args in workloads.having(PredictArgs).values())):
        with reading(source):
            prompts[source] = content_hash(prompt_files(source))
    if workloads.pinned_run and model:
        run = intact_run(root, workloads.pinned_run, _PINNED)
        model, adapter = _base_of(run, model, _PINNED), run.adapter
    named = (workloads.serve and workloads.serve.adapters) or {}
    adapters = {name: _adapter_on(model, root, run, f"{_NAMED}.{name}") for name, run in named.items() if model}
    runs = _earlier_runs(workloads, root, model) if model else {}
    inputs = deployment, model, datasets, target.backend, target.serve_address
    found = {"prompts": prompts, "adapter": adapter, "adapters": adapters or None, "runs": runs}
    return _planned(functools.partial(plan_stages, *inputs, **found), root)


def _planned(plan: Callable[..., list[Stage]], root: str) -> list[Stage]:
    """Return the stages as the runs that are finished now decide them. A stage that may change that can replan."""

    def on_best_trial(**inputs: Any) -> list[Stage]:
        stages = plan(**inputs)
        best = next(filter(None, map(best_trial, stages)), None)
        return plan(**inputs, best=best.key) if best else stages

    again = functools.partial(_planned, plan, root)
    return [
        it._replace(replan=again) if it.replan or it.trials else it for it in with_earlier_runs(on_best_trial, root)
    ]


def _earlier_runs(workloads: Workloads, root: str, model: Model) -> dict[str, Adapter]:
    """Return the adapters of the runs to start from and to compare with, by the names that the settings give."""
    runs = {}
    if (train := workloads.train) and (name := train.start_from) and not workloads.pinned_run:
        start = runs[name] = _adapter_on(model, root, name, f"{_SECTION}.train.startFrom")
        others = train.other_shapes(f"run {name}", start.rank, start.alpha or 0)
        refuse(Problem(f"{_SECTION}.train.{key}", message) for key, message in others)
    if name := workloads.evaluate and workloads.evaluate.against:
        runs[name] = _adapter_on(model, root, name, f"{_SECTION}.evaluate.against")
    return runs


def _adapter_on(model: Model, root: str, name: str, where: str) -> Adapter:
    """Return the adapter of an earlier run, or raise InputError if it was tuned on another base than `model`."""
    run = intact_run(root, name, where)
    if _base_of(run, model, where).revision != model.revision:
        revisions = f"revision {run.model.revision[:8]} of {model.name}, and this launch has {model.revision[:8]}"
        raise InputError.at(where, f"that run tuned {revisions}; remove it, or serve it as serve.adapter")
    return run.adapter


def _base_of(run: Run, given: Model, where: str) -> Model:
    """Return the model revision that an earlier run's adapter was tuned on, or raise InputError if that cannot be used.

    The first release accepted some model files that are now refused. Its runs may use the repaired files, with a note.
    """
    tuned = run.model
    if tuned.revision == given.revision:
        return given
    if tuned.name != given.name:
        raise InputError.at(where, f"that run tuned {tuned.name}, not {given.name}; set workloads.model to match")
    is_overwritten = source_kind(tuned.source) == "local"
    if not run.adapter.tokens_version and (is_overwritten or is_refused(tuned)):
        return given
    if is_overwritten:
        raise InputError.at(where, f"the files of {tuned.source} have changed since that run; restore them")
    return tuned
