"""`sliceyard data --model`: a file's rows as the stages' own code tokenizes them."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from ..specs.errors import InputError
from ..specs.work.settings import SourceArgs, source_kind
from ..workloads.data.drops import Dropped
from ..workloads.data.tokens import Tokens
from ..workloads.model.chat import ChatFormat
from .output import out, printable
from .views import View

_OPEN, _CLOSE = ">>>", "<<<"
LEGEND = f"The model is trained on what stands between {_OPEN} and {_CLOSE}."


class Tokenizer:
    def __init__(self, model: str, settings: SourceArgs, view: View) -> None:
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # Silence the warning that torch is missing.
        try:
            self._chat = ChatFormat(_folder_of(model), model, thinking=settings.thinking)
        except ModuleNotFoundError as error:
            raise InputError.at("--model", f"needs {error.name}: `pip install transformers jinja2`") from None
        self._settings, self._view, self._content = settings, view, view.content
        self._remarks: Counter[str] = Counter()
        self._cuts: Counter[str] = Counter()

    def tokenize(self, items: Sequence[Any]) -> list[Tokens | Dropped]:
        """Return each item's tokens, or why it has none, and count them towards `summary`."""
        results = self._content.tokenize(items, self._chat, self._settings)
        for tokens in (result for result in results if not isinstance(result, Dropped)):
            self._remarks.update(tokens["remarks"])
            self._cuts.update(self._content.cut_parts(tokens))
        return results

    def summary(self) -> list[str]:
        remarks = (f"Note: {remark}." for remark in self._content.describe_remarks(self._remarks))
        return [f"Truncated: {self._view.cuts(self._cuts, self._settings)}.", *remarks]

    def preview(self, where: str, tokens: Tokens) -> None:
        """Print an item's sequences as the model sees them, with the trained parts marked."""
        for title, stretches in self._view.sequences(tokens).items():
            counts = " + ".join(str(len(ids)) for ids, _ in stretches)
            out.print(printable(f"{where}, {title}: {counts} tokens"), style="bold", soft_wrap=True)
            text, so_far, shown = Text(), list[int](), 0
            for ids, is_trained in stretches:
                whole = self._chat.spell(so_far := so_far + ids)  # Decoded alone, a part would lose a first space.
                part, shown = printable(whole[shown:]), len(whole)
                text.append(*((f"{_OPEN}{part}{_CLOSE}", "green") if is_trained else (part, "dim")))
            out.print(text.append("\n"), soft_wrap=True)


def _folder_of(model: str) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    if source_kind(model) == "local":
        raise InputError.at(model, "is not a folder, and is not a Hub name (owner/name)")
    from ..launch.inputs import asking_hub, resolve_model
    from ..workloads.model.files import fetch

    pinned, _ = resolve_model(model, prefer_cache=True)
    with asking_hub(model) if source_kind(model) == "hub" else contextlib.nullcontext():
        return fetch(pinned, weights=False)
