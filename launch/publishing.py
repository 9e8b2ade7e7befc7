"""Copies a run's adapter to where services load from. A run's own folder is written again if it is retrained."""

from ..specs import storage
from ..specs.errors import WorkError
from ..specs.work.jobs import Adapter, Model
from ..specs.work.traffic import Published
from .history.products import checksums, fingerprint
from .history.records import record_in


def describe(root: str, adapter: Adapter, model: Model) -> Published:
    """Return the adapter as it will be published, in a folder named after its run and its content."""
    run, record = adapter.key, record_in(adapter.run)
    copy = adapter.model_copy(update={"folder": f"{root}/published/{run}-{fingerprint([adapter.folder])[:8]}"})
    scores = record.result if record else {}
    accuracy, pairs = scores.get("heldOutAccuracy"), scores.get("heldOutPairs")
    return Published(run=run, adapter=copy, base=model.revision, accuracy=accuracy, pairs=pairs)


def publish(root: str, adapter: Adapter, model: Model) -> Published:
    """Copy the files that the published folder lacks, and return the adapter there."""
    published = describe(root, adapter, model)
    wanted, present = _files(adapter.folder), _files(target := published.adapter.folder)
    for name in (name for name, checksum in wanted.items() if present.get(name) != checksum):
        storage.copy(storage.locate(adapter.folder) / name, storage.locate(target) / name)
    if describe(root, adapter, model).id != published.id:
        raise WorkError(f"{adapter.folder} changed while it was being published. Launch again once training has ended.")
    return published


def _files(folder: str) -> dict[str, str]:
    return {name.partition("/")[2]: checksum for name, checksum in checksums(folder).items()}
