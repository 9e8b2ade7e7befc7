"""`sliceyard data`."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..launch.shipping.files import Files, data_files, reading
from ..specs.errors import InputError, Problem, refuse, show, suggest
from ..specs.work.settings import SourceArgs, source_kind
from ..specs.work.summaries import drops
from ..workloads.conversations.reading import Reader
from ..workloads.data.drops import Dropped, notes
from ..workloads.data.names import plain
from ..workloads.data.pairs import Tally, batches, read_each
from ..workloads.message import CONVERSATION
from . import tokens
from .output import err, out, print_json, printable
from .views import VIEWS, View

_ITEMS_SHOWN = 3
_ROWS_TO_TELL = 50
_FILES_SHOWN = 6
_NOTES_SHOWN = 6
_WITHOUT_MODEL = "To see what the model is trained on, add --model NAME --tokens. Only its tokenizer is loaded."
_NO_PAIRS = (
    "Note: this is unpaired (SFT) data, and is shown as `sft` reads it. For DPO, it would need rejected replies too."
)
_TRY_CONVERSATIONS = "to read it as `sft` does, add --as conversations"


class _Kept(NamedTuple):
    layout: str
    item: Any
    tokens: dict[str, Any] | None = None


_Rows = Iterator[tuple[str, _Kept | Dropped]]


def run(
    file: str,
    as_json: bool,
    *,
    read_as: str | None = None,
    columns: Sequence[str] = (),
    model: str | None = None,
    shows_tokens: bool = False,
    for_model: Mapping[str, Any] = {},
    **options: str | None,
) -> None:
    """Show a file. `options` say which part to read and how it was saved, and `for_model` how to tokenize it."""
    for_model = {name: value for name, value in for_model.items() if value is not None}
    if (for_model or shows_tokens) and not model:
        raise InputError.at("--model", "is needed to count tokens; give the model that will be tuned")
    with _explaining(file, model):
        view = VIEWS[read_as or _likely_view(file, options, columns, for_model)]
        settings = settings_from_flags(file, options | {"columns": _parse_columns(columns, view)} | for_model, view)
        with _printing_notes():
            rows = _read(settings, view)
            tokenizer = tokens.Tokenizer(model, settings, view) if model else None
            rows = _tokenize(rows, tokenizer) if tokenizer else rows
            _show(rows, file, view, as_json, tokenizer if shows_tokens else None)
    for line in tokenizer.summary() if tokenizer else [_WITHOUT_MODEL]:
        _say(line)


def _likely_view(file: str, options: dict[str, Any], columns: Sequence[str], for_model: dict[str, Any]) -> str:
    """Return `conversations` if a flag is for those alone, or the first rows can be nothing else. Else `pairs`."""
    named = {plain(it.partition("=")[0]) for it in columns}
    if named & {"messages", "completion", "tools"} or "max_tokens" in for_model:
        return "conversations"
    if named:
        return "pairs"
    with contextlib.suppress(InputError), _silencing_notes():  # The real reading gives the same errors and notes.
        settings = settings_from_flags(file, options, VIEWS["pairs"])
        for path in [*_files(settings)[0].values()][:1]:
            reader = Reader(str(path), file)
            rows = read_each(str(path), file, reader.finder, settings.saved_as, reader.kind_of)
            kinds = {kind for _, kind in itertools.islice(rows, _ROWS_TO_TELL) if isinstance(kind, str)}
            if kinds == {CONVERSATION}:
                _say(_NO_PAIRS)
                return "conversations"
    return "pairs"


def settings_from_flags(file: str, options: Mapping[str, Any], view: View) -> SourceArgs:
    """Return the options as checked settings. Raise InputError, which names the flag, for a wrong one."""
    try:
        # Validation strips the spaces around a setting, so put the file's exact name back.
        return view.settings.model_validate({"source": file, **options}).model_copy(update={"source": file})
    except ValidationError as error:
        unused = f"does not apply to {view.content.folder}; leave it out, or say with --as what to read"
        raise InputError(
            Problem(_flag(str(it["loc"][0])), unused if it["type"] == "extra_forbidden" else _reworded(it["msg"]))
            for it in error.errors()
        ) from None


def _reworded(message: str) -> str:
    return message.removeprefix("Value error, ").replace("Input should", "must")


def _flag(setting: str) -> str:
    return {"source": "FILE", "columns": "--column"}.get(setting, f"--{setting.replace('_', '-')}")


def _parse_columns(assignments: Sequence[str], view: View) -> dict[str, str] | None:
    names = {plain(name): field.alias or name for name, field in view.columns.model_fields.items()}
    columns, problems = {}, []
    for assignment in assignments:
        name, _, column = assignment.partition("=")
        if not column.strip():
            problems.append(Problem(f"--column {name}", "expected NAME=COLUMN, as in prompt=question"))
        elif plain(name) not in names:
            unknown = f"is not a part of a {view.content.noun}; {suggest(name, names.values())}"
            problems.append(Problem(f"--column {name}", unknown))
        elif columns.setdefault(names[plain(name)], column) != column:
            problems.append(Problem(f"--column {name}", "is given twice"))
    refuse(problems)
    return columns or None


@contextlib.contextmanager
def _silencing_notes() -> Iterator[None]:
    notes.disabled = True
    try:
        yield
    finally:
        notes.disabled = False


def _explaining(*sources: str | None) -> contextlib.AbstractContextManager[None]:
    if not (buckets := [source for source in sources if source and source_kind(source) == "bucket"]):
        return contextlib.nullcontext()
    from ..launch.google import explaining

    return explaining(f"Reading {' and '.join(buckets)}")


@contextlib.contextmanager
def _printing_notes() -> Iterator[None]:
    class Printer(logging.Handler):
        shown = 0

        def emit(self, record: logging.LogRecord) -> None:
            self.shown += 1  # Notes are capped, since a folder's files tend to repeat them.
            if self.shown <= _NOTES_SHOWN or record.levelno >= logging.WARNING:
                _say(f"Note: {record.getMessage()}.")

    notes.setLevel(logging.INFO)
    notes.addHandler(printer := Printer())
    try:
        yield
    finally:
        notes.removeHandler(printer)


def _files(settings: SourceArgs) -> tuple[Files, list[str]]:
    source = settings.source
    if source_kind(source) == "hub" and not Path(source).exists():
        fix = f"for a Hub dataset, first run: hf download {source} --repo-type dataset --local-dir DIR"
        raise InputError.at(source, f"does not exist; {fix}")
    with reading(source) if source_kind(source) != "bucket" else contextlib.nullcontext():
        return data_files(settings)


def _read(settings: SourceArgs, view: View) -> _Rows:
    source, (files, left_out) = settings.source, _files(settings)
    if "" in files and settings.split:
        raise InputError.at("--split", f"chooses among the files of a folder, and {show(source)} is one file")
    if "" not in files:
        more = f", and {len(files) - _FILES_SHOWN} more" if len(files) > _FILES_SHOWN else ""
        _say(f"Files: {', '.join(itertools.islice(files, _FILES_SHOWN))}{more}.")
    for note in left_out:
        notes.warning("%s", note)
    return (
        (where, read if isinstance(read, Dropped) else _Kept(*read))
        for name, path in files.items()
        for where, read in view.content.read(str(path), name or source, settings)
    )


def _tokenize(rows: _Rows, tokenizer: tokens.Tokenizer) -> _Rows:
    for batch in batches(rows, lambda row: len(repr(row))):
        results = iter(tokenizer.tokenize([read.item for _, read in batch if isinstance(read, _Kept)]))
        for where, read in batch:
            if isinstance(read, Dropped):
                yield where, read
            else:
                result = next(results)
                yield where, result if isinstance(result, Dropped) else read._replace(tokens=result)


def _show(rows: _Rows, source: str, view: View, as_json: bool, tokenizer: tokens.Tokenizer | None) -> None:
    """Print the items and what was dropped. With a tokenizer, print the items as tokens."""
    tally = Tally(view.content.noun)
    for where, read in rows:
        if isinstance(read, Dropped):
            tally.drop(where, read)
            continue
        tally.keep(read.layout)
        if as_json:
            print_json(
                read.item.as_json() | ({"tokens": view.as_json(read.tokens)} if tokenizer and read.tokens else {})
            )
        elif tally.kept <= _ITEMS_SHOWN and tokenizer and read.tokens:
            tokenizer.preview(where, read.tokens)
        elif tally.kept <= _ITEMS_SHOWN:
            for label, text in view.lines(read.item):
                out.print(f"{label:>9}: {printable(' '.join(text.split())[:1000])}", no_wrap=True, overflow="ellipsis")
            out.print()
    if not tally.kept and view is VIEWS["pairs"] and tally.drops.keys() & {"unpaired", "unknown layout", "tool use"}:
        _say(f"Note: {_TRY_CONVERSATIONS}.")
    tally.require(1, source)
    summary = tally.summary()
    if tokenizer and not as_json:
        out.print(tokens.LEGEND, soft_wrap=True)
    _say(
        f"Layout: {summary['layout']}. {view.content.folder.title()}: {tally.kept}. "
        f"Dropped: {drops(summary['dropped'])}."
    )
    for example in summary["dropExamples"]:
        _say(f"  {example}")


def _say(line: str) -> None:
    err.print(printable(line), soft_wrap=True)
