"""Pairs and prompts that were saved after a chat template had been applied, as many tutorials save them.

Such a prompt is used as it is, since a second pass would wrap it in another turn. Its replies lose their markup, and
go through the template like any other.
"""

import contextlib
import re
from os.path import commonprefix
from typing import Any, NamedTuple

from ...specs.errors import show
from ..message import Message
from ..model.chat import ANSWER, ANSWERED, ASKED, QUESTION, ChatFormat
from .drops import Dropped

_TAG = re.compile(r"[<\u3008][^<>\s]+?[>\u3009]|\[[^][\s]+\]")
_THINKING = re.compile(r"</?think>|<[^<>]*\Z")
# How well-known templates start and end a turn, so that text written for another model is recognised.
_ANY_START = re.compile(
    r"\s*(?:<s>|<bos>)?\s*(<\|(?:im_start|begin_of_text|start_header_id|system|user|assistant)\|>|\[INST\]"
    r"|<start_of_turn>|<\uff5c(?:User|begin\u2581of\u2581sentence)\uff5c>)"
)
_ANY_END = ("<|im_end|>", "<|eot_id|>", "<|end|>", "<|endoftext|>", "<end_of_turn>")
_REASON = "already templated"
_FIX = "save the data without a chat template"


class Prompt(NamedTuple):
    """Messages, or text that a template wrote earlier."""

    messages: list[Message]
    written: str | None = None
    """The text up to the end of the user's last words. `messages` then stands in for it."""

    def render(self, chat: ChatFormat, reply: Message | None = None, tools: list[Any] | None = None) -> str:
        """Return the text that awaits a reply, or else the whole conversation with `reply`."""
        text = (
            chat.render_finished([*self.messages, reply], tools) if reply else chat.render(self.messages, None, tools)
        )
        return text if self.written is None else self.written + text.partition(QUESTION)[2]


class Markup:
    """How one model's template marks its turns."""

    def __init__(self, chat: ChatFormat) -> None:
        self._start = chat.start_text
        self._ends = tuple(filter(None, (chat.spell([token]) for token in sorted(chat.stop_tokens))))
        opening, finished = chat.render(ASKED), chat.render_finished([*ASKED, ANSWERED])
        # What stands between the user's words and any reply, such as `<|im_end|>\n<|im_start|>assistant\n`.
        shared = commonprefix([text.partition(QUESTION)[2] for text in (opening, finished)])
        self._handover = _THINKING.split(shared)[0]
        self._handover_pattern = re.compile(r"\s*".join(map(re.escape, self._handover.split())) + r"\s*")
        # What the template puts after that by itself, before a plain reply and before one to be generated.
        self._lead_in, self._generation_lead_in = (
            text.partition(QUESTION)[2].removeprefix(self._handover).partition(ANSWER)[0].lstrip()
            for text in (finished, opening)
        )
        starts = [opening]
        with contextlib.suppress(ValueError):
            starts.append(chat.render([{"role": "system", "content": "Help."}, *ASKED]))
        self._openers = tuple(tag[0] for text in starts if (tag := _TAG.match(self._unstarted(text))))
        self._openers += (self._start,) if self._start else ()

    def separate(self, messages: list[Message], reply: str = "") -> tuple[Prompt, str]:
        """Return the prompt, and the reply without markup. Raise Dropped if they have markup that cannot be read."""
        if messages and self._handover.strip() and all(map(self.is_written, messages)):
            prompt, reply = self._split("".join(message["content"] for message in messages), reply)
        else:
            prompt, reply = Prompt(messages), self._without_end(reply)
        texts = [*(message["content"] for message in prompt.messages), reply]
        marks = [found[1] for text in texts if (found := _ANY_START.match(text))]
        marks += [end for end in _ANY_END if reply.rstrip().endswith(end)]
        if marks:
            raise Dropped(_REASON, f"has the mark {show(marks[0])}, and is not as this model's template writes; {_FIX}")
        return prompt, reply

    def is_written(self, message: Message) -> bool:
        """Return whether a message starts as this template starts a conversation, and has a later mark of it too."""
        text = message["content"]
        if not (self._unstarted(text).startswith(self._openers) or text.startswith(self._openers)):
            return False
        return any(mark in text for mark in (*self._ends, *_TAG.findall(self._handover)))

    def _unstarted(self, text: str) -> str:
        return text.lstrip().removeprefix(self._start).lstrip()

    def _split(self, prompt: str, reply: str) -> tuple[Prompt, str]:
        """Split where the last reply starts, whichever of the two columns has the mark for that, if either does."""
        whole = self._without_end(prompt + reply) if reply else prompt
        last = max(self._handover_pattern.finditer(whole), key=lambda found: found.start(), default=None)
        closing = _TAG.search(self._handover)
        if last and not any(end in whole[last.end() :] for end in self._ends):
            head, reply = whole[: last.start()], whole[last.end() :].removeprefix(self._lead_in)
            reply = reply if "</think>" in reply else reply.removeprefix(self._generation_lead_in)
        elif closing and prompt.rstrip().endswith(closing[0]):
            head, reply = prompt.rstrip().removesuffix(closing[0]), self._without_end(reply)
        else:
            raise Dropped(_REASON, f"has this model's chat markup, but not {show(self._handover)} last; {_FIX}")
        space = self._handover[: len(self._handover) - len(self._handover.lstrip())]
        # Tutorials remove the start token, since their trainer adds it again.
        head = head if head.lstrip().startswith(self._start) else self._start + head
        return Prompt(ASKED, head.lstrip().removesuffix(space)), reply

    def _without_end(self, reply: str) -> str:
        """Return a reply without the end-of-turn tokens that it was saved with. The template adds its own."""
        while end := next((end for end in self._ends if reply.rstrip().endswith(end)), None):
            reply = reply.rstrip().removesuffix(end)
        return reply
