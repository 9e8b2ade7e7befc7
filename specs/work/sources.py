"""Which files of a dataset hold the pairs, and why each of the others is left out."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import InputError, Problem
from .settings import DATA_SUFFIXES, DataArgs
from .splits import choose_split, words

_NAMES_SHOWN = 50
_SIDE_FILE = "a side file, which describes the data"
# Each reason to leave a file out, and a pattern for its path in lower case. The first that matches counts.
_NEVER_DATA = {
    "hidden or temporary": r"(^|/)(\.|__|~\$)",
    "a cache of the `datasets` library": r"(^|/)cache-[^/]*\.arrow$",
    _SIDE_FILE: r"(^|/)((dataset_infos?|dataset_dict|state)\.json|(readme|license)(\.\w+)?)$",
    f"not one of {', '.join(DATA_SUFFIXES)}": rf"^(?!.*({'|'.join(map(re.escape, DATA_SUFFIXES))})(\.gz)?$)",
}
# The last word of a side file's name. Those of the second group may name a subject, and count only in JSON and CSV.
_SIDE_WORDS = {"metadata", "meta", "stats", "readme", "manifest", "schema", "lock", "checksums", "croissant"}
_LIKELY_SIDE_WORDS = {"statistics", "info", "config", "summary", "metrics", "state", "tokenizer", "vocab", "package"}
# What a side file's name may have before that word, besides the words in the names of the data.
_QUALIFIERS = {"data", "dataset", "train", "training", "trainer", "test", "split", "run", "export", "model", "adapter"}
# Of files with one name, those of the lowest rank are read. Any other suffix has rank 0.
_COPY_RANKS = {".csv": 1, ".tsv": 1, ".arrow": 2, ".feather": 2, ".xlsx": 3, ".xlsm": 3}
# Folders that keep the formats of the same data apart.
_FORMAT_FOLDERS = {"data", "export", "exports", "excel", *(suffix[1:] for suffix in DATA_SUFFIXES)}
_SHARD = re.compile(r"(.*?)(\d{1,9})[-_]of[-_](\d{1,9})")


class Choice(NamedTuple):
    files: list[str]
    notes: list[str]
    """Notes for the user: what was left out and why, and what seems to be missing."""


def choose_files(names: Iterable[str], split: str | None, source: str, usual: str = DataArgs.USUAL_SPLIT) -> Choice:
    """Return the files to read, and notes on the rest. Raise InputError if there is none to read.

    `names` are relative to the dataset's root, with forward slashes. Choosing again among the chosen files gives the
    same ones, which an upload relies on.
    """
    names = sorted(names)
    left_out = {name: reason for name in names if (reason := _why_not_data(name))}
    data = [name for name in names if name not in left_out]
    left_out |= dict.fromkeys(_side_files(data), _SIDE_FILE)
    files, other_splits = choose_split([name for name in data if name not in left_out], split, usual)
    left_out |= other_splits | _copies(files)
    files = [name for name in files if name not in left_out]
    notes = [*_left_out_notes(left_out), *_shard_notes(files)]
    if not files:
        problem = f"has no split '{split}'" if split else "has no training split; name one with `split` (--split)"
        problem = problem if data else f"holds no data file ({', '.join(DATA_SUFFIXES)})"
        raise InputError(Problem(source, message) for message in (problem, *notes))
    return Choice(files, [f"{source}: {note}" for note in notes])


def _why_not_data(name: str) -> str | None:
    return next((reason for reason, pattern in _NEVER_DATA.items() if re.search(pattern, name.lower())), None)


def _parts(name: str) -> tuple[list[str], str, str]:
    """Return a path's folders, its file's name without shard numbers or suffix, and the suffix, in lower case."""
    *folders, file = name.lower().removesuffix(".gz").split("/")
    stem, suffix = posixpath.splitext(file)
    return folders, re.sub(r"-\d+-of-\d+[^.]*$", "", stem), suffix


def _side_files(names: list[str]) -> list[str]:
    """Return the files that describe the others: `stats.json`, or `pairs.meta.json`, but not `door_lock.jsonl`."""
    suspects: dict[str, list[str]] = {}
    qualifiers = _QUALIFIERS | _SIDE_WORDS | _LIKELY_SIDE_WORDS
    for name in names:
        folders, stem, suffix = _parts(name)
        *before, last = [word for word in words(stem) if not word.isdigit()] or [""]
        if _SIDE_WORDS.intersection(folders):
            suspects[name] = []
        elif last in _SIDE_WORDS or (last in _LIKELY_SIDE_WORDS and suffix in (".json", ".csv", ".tsv")):
            suspects[name] = before
        else:
            qualifiers.update(before, [last])
    return [name for name, before in suspects.items() if qualifiers.issuperset(before) and len(suspects) < len(names)]


def _copies(files: list[str]) -> dict[str, str]:
    """Return the reason for leaving out each file that holds another's pairs again, in a less exact format."""
    places: dict[str, tuple[str, ...]] = {}
    best: dict[tuple[str, ...], tuple[int, str]] = {}
    for rank, name in sorted((_rank(name), name) for name in files):
        folders, stem, _ = _parts(name)
        place = places[name] = (*(folder for folder in folders if folder not in _FORMAT_FOLDERS), stem)
        best.setdefault(place, (rank, name))
        if _SHARD.match(name) and not rank:  # The Hub keeps shards in a folder below the table that they came from.
            best.setdefault((*place[:-2], stem), (rank, name))
    originals = {name: best[place] for name, place in places.items()}
    return {name: f"taken for a copy of {it}" for name, (rank, it) in originals.items() if rank < _rank(name)}


def _rank(name: str) -> int:
    return _COPY_RANKS.get(_parts(name)[2], 0)


def _left_out_notes(reasons: dict[str, str]) -> Iterator[str]:
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for name, reason in sorted(reasons.items()):
        # A hidden folder, such as .git, is named in place of its files.
        by_reason[reason][re.sub(r"((?:^|/)(?:\.|__)[^/]*/).*", r"\1", name)] = None
    for reason, names in by_reason.items():
        yield f"left out {_listed(names, len(names))} ({reason})"


def _shard_notes(files: list[str]) -> Iterator[str]:
    """Yield a note for each set of files named `N-of-M` that lacks some, or that another set repeats."""
    sets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for found in filter(None, map(_SHARD.match, files)):
        sets[found[1], found[3]].append(found[2])
    for (prefix, total), present in sets.items():
        numbers = set(map(int, present))
        first = int(0 not in numbers and int(total) in numbers)  # Some tools count from 1.
        expected = range(first, first + int(total))
        if count := len(expected) - sum(number in expected for number in numbers):
            missing = (f"{prefix}{n:0{len(present[0])}}-of-{total}" for n in expected if n not in numbers)
            yield f"shards are missing, and the rest is read without them: {_listed(missing, count)}"
    for prefix, group in itertools.groupby(sorted(sets), key=lambda key: key[0]):
        if len(totals := [f"{prefix}*-of-{total}" for _, total in group]) > 1:
            yield f"{' and '.join(totals)} are all read; if one set is left from an earlier save, delete it"


def _listed(names: Iterable[str], count: int) -> str:
    more = f", and {count - _NAMES_SHOWN:,} more" if count > _NAMES_SHOWN else ""
    return ", ".join(itertools.islice(names, _NAMES_SHOWN)) + more
