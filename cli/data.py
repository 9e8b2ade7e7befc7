"""`sliceyard data`."""

import itertools

from ..specs.workloads import source_kind
from ..workloads.data.pairs import Tally, read_pairs
from ..workloads.data.rows import Dropped
from .output import err, out, print_json, printable

_PAIRS_SHOWN = 3


def run(file: str, as_json: bool) -> None:
    if source_kind(file) != "bucket":
        return _show(file, as_json)
    from ..launch.google import explaining

    with explaining(f"Reading {file}"):
        return _show(file, as_json)


def _show(file: str, as_json: bool) -> None:
    tally = Tally()
    for where, read in read_pairs(file, file):
        if isinstance(read, Dropped):
            tally.drop(where, read)
            continue
        layout, pair = read
        tally.keep(layout)
        if as_json:
            print_json(pair._asdict())
        elif tally.kept <= _PAIRS_SHOWN:
            parts = [(message["role"], message["content"]) for message in pair.prompt]
            for label, text in (*parts, ("chosen", pair.chosen), ("rejected", pair.rejected)):
                out.print(f"{label:>9}: {printable(' '.join(text.split()))}", no_wrap=True, overflow="ellipsis")
            out.print()
    tally.require(1, file)
    summary = tally.summary()
    err.print(
        f"Layout: {summary['layout']}. Pairs: {tally.kept}. Dropped: {drops(summary['dropped'])}.",
        soft_wrap=True,
    )
    for example in summary["dropExamples"]:
        err.print(f"  {printable(example)}", soft_wrap=True)


def check_start(file: str, rows: int) -> None:
    """Refuses a file whose first rows hold no pair, before anything slow is started for it."""
    tally = Tally()
    for where, read in itertools.islice(read_pairs(file, file), rows):
        if not isinstance(read, Dropped):
            return
        tally.drop(where, read)
    tally.require(1, file)


def drops(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in counts.items() if count) or "none"
