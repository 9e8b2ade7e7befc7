"""Which split a file or a sheet belongs to, by its name."""

import re
from collections.abc import Callable

_ENDING = "(s|ing)?(set|data|daten|split|集)?"
_TRAINING = re.compile(rf"(train|训练){_ENDING}")
_HELD_OUT = re.compile(
    rf"(test|val|valid|validate|validation|dev|devtest|eval|evaluate|evaluation|holdout|heldout|测试|验证){_ENDING}"
)


def words(name: str) -> list[str]:
    """Return the words and numbers of a name in lower case: `dpoTest2.jsonl` has dpo, test, 2 and jsonl."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(h[eo]ld)[-_ ]out", r"\1out", spaced))


def choose_split(names: list[str], split: str | None, usual: str = "train_prefs") -> tuple[list[str], dict[str, str]]:
    """Return the names in `split`, and the reason for leaving out each of the others. The split may be empty.

    By default that is `usual`, or else `train`, or else all that is no test or validation split.
    """
    wants_held_out = bool(split and _marks(split)[-1:] == [False])
    held_out = set() if wants_held_out else {name for name in names if _marks(name)[-1:] == [False]}
    usable = [name for name in names if name not in held_out]
    if split:
        # The Hub's shards name their split exactly: `train` is none of train_prefs, train_sft and train_gen.
        rules = [_hub_rule(split), lambda name: _phrase(split) in _phrase(name) and not re.search(r"-\d+-of-\d", name)]
    else:
        # Beside a test split, a file that is named for neither may hold both, as `all.jsonl` does.
        rules = [_hub_rule(usual), _hub_rule("train"), lambda name: bool(held_out and _marks(name)), lambda _: True]
    chosen = next(filter(None, ([*filter(rule, usable)] for rule in rules)), [])
    # `test/train.jsonl` is a test split too, unless all the training files are in such folders.
    if not wants_held_out and (plain := [name for name in chosen if all(_marks(name))]):
        held_out |= set(chosen) - set(plain)
        chosen = plain
    other = f"not in the split '{split}'" if split else "not in the training split"
    kept = set(chosen)
    return chosen, {it: "a test or validation split" if it in held_out else other for it in names if it not in kept}


def _hub_rule(split: str) -> Callable[[str], bool]:
    """Return a test for the Hub's names of a split: train.jsonl, train/a.jsonl, data/train-00000-of-00001.parquet."""
    return lambda name: bool(re.search(rf"(^|/){re.escape(split)}([-./]|_\d|$)", name))


def _phrase(name: str) -> str:
    """Return a name's words between spaces, so that one name can be looked for in another."""
    return f" {' '.join(words(name))} "


def _marks(name: str) -> list[bool]:
    """Return whether each path segment that names a split names a training one. Its last split word counts."""
    parts = map(words, name.split("/"))
    split_words = ([it for it in part if _TRAINING.fullmatch(it) or _HELD_OUT.fullmatch(it)] for part in parts)
    return [bool(_TRAINING.fullmatch(found[-1])) for found in split_words if found]
