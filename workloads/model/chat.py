"""A model's chat template and tokenizer. Training, prediction and serving share this, so all three see one text."""

import functools
import inspect
import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from os.path import commonprefix
from pathlib import Path
from typing import Any

from ...specs.errors import InputError, show
from ...specs.work.jobs import PredictJob, ServeJob
from ..message import REASONING, REASONING_KEYS, Message
from . import files

# What templates call the variable that switches thinking on and off.
_SWITCHES = ("enable_thinking", "thinking")

GENERATION_CONFIG = "generation_config.json"
# A template is examined by what it makes of these texts.
QUESTION, ANSWER, _THOUGHT = "Is0this0it?", "This0is0it.", "It0may0be."
ASKED: list[Message] = [{"role": "user", "content": QUESTION}]
ANSWERED: Message = {"role": "assistant", "content": ANSWER}
_KINDS_OF_REPLY = (
    ANSWERED,
    ANSWERED | {REASONING: _THOUGHT},
    ANSWERED | {"content": f"<think>\n{_THOUGHT}\n</think>\n\n{ANSWER}"},
    ANSWERED | {"content": f"<think>{_THOUGHT}</think>{ANSWER}"},
)


class ChatFormat:
    def __init__(
        self,
        folder: Path,
        name: str,
        *,
        thinking: bool | None = None,
        as_trained: bool = True,
        now: datetime | None = None,
    ) -> None:
        """Load the tokenizer in `folder`, and raise InputError if its template cannot be used.

        `thinking` sets the template's switch, and None leaves it alone. With `as_trained`, a prompt ends where a reply
        starts in training: see `overhang`. `now` fixes the date that some templates write.
        """
        from transformers import AutoTokenizer  # It takes seconds to import, and a job's driver does not need it.

        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        except Exception as error:  # The tokenizers library raises a bare Exception for a damaged file.
            raise InputError.at(name, f"its tokenizer cannot be read: {error}") from None
        if not self._tokenizer.chat_template:
            raise InputError.at(name, "has no chat template; choose an instruction-tuned model")
        self._clock = {"strftime_now": now.strftime} if now else {}
        self._reasoning_key = REASONING
        self.variables: dict[str, Any] = {}
        """The variables that the template gets beside the messages, unless a request overrides them."""
        try:
            if thinking is not None:
                self.variables = {self._find_switch(): thinking}
            self._reasoning_key = self._find_reasoning_key()
            self.end_of_turn, self._after_turn = self._find_end_of_turn()
            self.overhang = self._find_overhang() if as_trained else ""
            """The end of the generation prompt that no finished reply follows, and that `render` leaves out.

            The R1 distillations open a reply with `<think>`, and remove all reasoning from a finished one.
            """
        except ValueError as error:
            raise InputError.at(name, str(error)) from None
        self.stop_tokens = {self.end_of_turn, self._tokenizer.eos_token_id, *_configured_stops(folder, name)} - {None}

    def render(
        self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None, tools: list[Any] | None = None
    ) -> str:
        """Return the text after which the model writes its reply. Raise ValueError if the template refuses."""
        if taken := sorted(self._own_arguments & set(variables or ())):
            raise ValueError(f"{show(taken[0])} is not a variable of the chat template, and cannot be set")
        if not isinstance(switch := (variables or {}).get(_SWITCHES[0], True), bool):  # Jinja takes "false" for true.
            raise ValueError(f"{_SWITCHES[0]} is {show(switch)}; write true or false, without quotes")
        return self._apply(messages, True, {**(variables or {}), "tools": tools}).removesuffix(self.overhang)

    def render_finished(self, messages: Sequence[Message], tools: list[Any] | None = None) -> str:
        """Return the text of a conversation that ends with a reply, up to and with its end-of-turn token."""
        end = self.spell([self.end_of_turn])
        return self._apply(messages, False, {"tools": tools}).removesuffix(self._after_turn).removesuffix(end) + end

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the tokens of texts that the template wrote, and that therefore have any start token already."""
        return self._tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if texts else []

    def encode_plain(self, text: str) -> list[int]:
        """Return the tokens of a text that has not been through the template, with any start token."""
        return self._tokenizer(text, verbose=False)["input_ids"]

    def decode(self, tokens: Sequence[int], keep: Collection[str] = ()) -> str:
        """Return the text for a reader, without special tokens but those in `keep`."""
        if keep:
            special = self._special_tokens
            return self.spell([token for token in tokens if token not in special or special[token] in keep])
        return self._tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def spell(self, tokens: Sequence[int]) -> str:
        """Return the text that the model sees, special tokens included."""
        return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def shorten(self, prompt: list[int], limit: int) -> list[int]:
        """Return at most `limit` tokens of a prompt: its end, behind its start token if it has one."""
        start = prompt[:1] if prompt[0] == self._tokenizer.bos_token_id else []
        return prompt if len(prompt) <= limit else start + prompt[len(prompt) - limit + len(start) :]

    @property
    def start_text(self) -> str:
        """Return the start token if the template writes it before a conversation and nowhere else, or else ''."""
        start, text = self._tokenizer.bos_token or "", self.render(ASKED)
        return start if text.startswith(start) and text.count(start) == 1 else ""

    @functools.cached_property
    def _special_tokens(self) -> dict[int, str]:
        return {token: it.content for token, it in self._tokenizer.added_tokens_decoder.items() if it.special}

    @property
    def template(self) -> str:
        return self._tokenizer.get_chat_template()

    @property
    def own_template(self) -> str | None:
        """Return a template that makes another engine write what `render` does, or None if the model's own does."""
        if not self.overhang:
            return None
        original, cut = self.template.removesuffix("\n"), json.dumps(self.overhang)
        return (
            f"{{% set whole_text %}}{{{{ '' }}}}{original}{{{{ '' }}}}{{% endset %}}"
            f"{{{{ whole_text.removesuffix({cut}) if add_generation_prompt else whole_text }}}}"
        )

    @functools.cached_property
    def _own_arguments(self) -> set[str]:
        arguments = inspect.signature(self._tokenizer.apply_chat_template).parameters
        return {*arguments, "self", "messages", "conversations"}

    def _apply(self, messages: Sequence[Message], await_reply: bool, variables: Mapping[str, Any] | None = None) -> str:
        turns = [it | {self._reasoning_key: it[REASONING]} if REASONING in it else it for it in messages]
        given = {**self._clock, **self.variables, **(variables or {})}
        try:
            return self._tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=await_reply, **given
            )
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ValueError(f"the model's chat template refuses it: {error}") from None

    def _find_switch(self) -> str:
        for name in _SWITCHES:
            if self._apply(ASKED, True, {name: True}) != self._apply(ASKED, True, {name: False}):
                return name
        raise ValueError("its chat template cannot switch thinking on or off; remove the `thinking` setting")

    def _find_reasoning_key(self) -> str:
        replies = {key: [*ASKED, ANSWERED | {key: _THOUGHT}] for key in REASONING_KEYS}
        return next((key for key, turns in replies.items() if _THOUGHT in self._apply(turns, False)), REASONING)

    def _find_end_of_turn(self) -> tuple[int, str]:
        """Return the special token that the template puts after a reply, or else EOS, and the text that follows it."""
        _, answer, after = self._apply([*ASKED, ANSWERED], False).rpartition(ANSWER)
        if not answer:
            raise ValueError("its chat template leaves out the text of a reply; choose a model for text")
        added = self._tokenizer.added_tokens_decoder
        for token in self.encode([after])[0]:
            if token in added and added[token].content.strip():
                return token, after.partition(added[token].content)[2]
        if self._tokenizer.eos_token_id is None:
            raise ValueError("has no token that ends a reply, in its chat template or as eos_token")
        return self._tokenizer.eos_token_id, after

    def _find_overhang(self) -> str:
        opening = self._apply(ASKED, True)
        finished = [self._apply([*ASKED, reply], False) for reply in _KINDS_OF_REPLY]
        finished = [text for text in finished if text.startswith(opening)] or finished
        tokens, shared = self.encode(finished), len(commonprefix([opening, *finished]))
        # Where a reply's first token takes in the prompt's last characters, as it may a space, those are left out too.
        for end in range(shared, opening.rfind(QUESTION) + len(QUESTION), -1):
            [prompt] = self.encode([opening[:end]])
            if any(whole[: len(prompt)] == prompt for whole in tokens):
                return opening[end:]
        return ""


def chat_format_of(job: PredictJob | ServeJob) -> ChatFormat:
    """Return a job's chat format, which ends prompts where they ended when its adapter was trained."""
    adapter, thinking = job.adapter, job.settings.thinking
    return ChatFormat(
        files.fetch(job.model, weights=False),
        job.model.name,
        thinking=adapter.thinking if adapter and thinking is None else thinking,
        as_trained=bool(adapter and adapter.tokens_version),
    )


def _configured_stops(folder: Path, name: str) -> list[int]:
    file = folder / GENERATION_CONFIG
    try:
        stops = json.loads(file.read_bytes()).get("eos_token_id") if file.exists() else None
    except (ValueError, AttributeError):
        raise InputError.at(name, f"its {file.name} is not a JSON object; download it again") from None
    return [stops] if isinstance(stops, int) else stops or []
