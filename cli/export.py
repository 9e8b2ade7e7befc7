"""`sliceyard export`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..launch.history import runs
from ..launch.inputs import asking_hub, resolve_model
from ..launch.upgrade import doubt_about
from ..rehearsal.preflight import check_libraries
from ..specs.errors import InputError, WorkError
from ..specs.work.settings import source_kind
from .output import err, out, print_json, printable, warn
from .runs import locate_runs, reaching

_LEAST_KEPT = 0.9


def run(
    words: list[str], folder: str | None, rehearsals: Path, form: str, target: Path, examples: int, as_json: bool
) -> None:
    """Export the run that `words` name, after a stack or alone."""
    root, names = locate_runs(words[0], words[1:], folder, rehearsals)
    if len(names) != 1:
        raise InputError.at("RUN", f"{'is missing' if not names else 'is one run'}; `sliceyard runs` lists them")
    check_libraries("rehearse", "An export", "gguf")
    os.environ["JAX_PLATFORMS"] = "cpu"  # Or JAX looks for a TPU, at the metadata address.
    from ..workloads.export.formats import FORMATS
    from ..workloads.export.margin import held_out_examples, margin_kept
    from ..workloads.export.source import Source

    kind, figures = FORMATS[form], {}
    with reaching(root):
        found = runs.intact_run(root, names[0], "RUN")
        notes = [*filter(None, [doubt_about(found.record, root)]), *_on_thinking(found)]
    _check_base(found)
    with _new_folder(target) as draft, err.status("fetching the base model") as status:
        with asking_hub(found.model.name) if source_kind(found.model.source) == "hub" else reaching(root):
            source = Source.fetch(found.model, found.adapter.folder, weights=kind.has_weights)
        kind.write(source, draft, status.update)
        if kind.has_weights and examples:
            status.update("measuring the margin that is kept")
            try:
                with reaching(root):
                    held_out = held_out_examples(found.moved(found.record.job["data"]), examples)
            except WorkError:
                notes.append("the margin that is kept was not measured, since the run's held-out data cannot be read")
            else:
                figures = margin_kept(source, draft, held_out)
    if (kept := figures.get("marginKept")) is not None and kept < _LEAST_KEPT:
        notes.append("rounding has lost much of so small a change; serve the adapter beside the base model instead")
    warn(notes)
    if as_json:
        print_json({"run": found.record.key, "format": form, "folder": str(target), **figures, "notes": notes})
        return
    out.print(printable(f"Wrote run {found.record.key} to {target}, as {kind.title} {source.name}."), soft_wrap=True)
    if kept is not None:
        out.print(_describe(figures), soft_wrap=True)


def _describe(figures: dict[str, Any]) -> str:
    return (
        f"It keeps {figures['marginKept']:.1%} of the adapter's margin over the base model, on {figures['examples']} "
        f"held-out examples: {figures['mergedMargin']:.3f} of {figures['adapterMargin']:.3f} in log-probability."
    )


def _on_thinking(found: runs.Run) -> Iterator[str]:
    if (thinking := found.adapter.thinking) is not None:
        yield f"this run was trained with thinking {'on' if thinking else 'off'}; prompt the export in the same way"


def _check_base(found: runs.Run) -> None:
    """Refuse a base model in a folder whose files are not those that the run tuned."""
    model = found.model
    if source_kind(model.source) != "local":
        return
    if not Path(model.source).is_dir() or resolve_model(model.source)[0].revision != model.revision:
        raise InputError.at(model.source, f"is gone, or has changed since run {found.record.key} tuned it; restore it")


@contextlib.contextmanager
def _new_folder(target: Path) -> Iterator[Path]:
    """Yield a draft that becomes `target` if the block succeeds, so that no export is ever half written."""
    if target.parts[:1] in (("gs:",), ("s3:",), ("https:",)):
        raise InputError.at("--to", "is a URL; export to a folder on this machine, and upload that")
    try:
        if target.exists() and any(target.iterdir()):
            raise InputError.at(target, "is not empty; give a new folder as --to")
        (target := target.resolve()).parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-")
    except OSError as error:
        raise InputError.at(target, f"cannot be used as a folder ({error.strerror}); give another --to") from None
    with scratch:
        yield Path(scratch.name)
        target.mkdir(exist_ok=True)
        for file in Path(scratch.name).iterdir():
            file.rename(target / file.name)
