"""Pins the model and the data to their content, so that a stage's key changes when they do."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import httpx
from huggingface_hub import HfApi, errors, hf_hub_download, try_to_load_from_cache

from ..specs import storage
from ..specs.architecture import Architecture, read_architecture
from ..specs.errors import InputError, WorkError
from ..specs.jobs import Dataset, Model
from ..specs.sources import choose_files
from ..specs.workloads import DataArgs, source_kind
from .files import content_hash, data_files, model_files, reading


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
    """Reads the model's config alone. With `prefer_cache`, a cached model needs no network."""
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


def resolve_dataset(settings: DataArgs) -> Dataset:
    source = settings.source
    if source_kind(source) == "hub":
        with asking_hub(source):
            info = HfApi().dataset_info(source)
        files = choose_files((file.rfilename for file in info.siblings or []), settings.split, source)
        return Dataset(source=source, revision=str(info.sha), files=tuple(files))
    with reading(source):
        paths = data_files(settings)
        return Dataset(source=source, revision=content_hash(paths), files=tuple(map(str, paths.values())))
