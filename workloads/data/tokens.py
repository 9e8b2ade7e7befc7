"""From a pair to the token ids that the trainer reads.

Given text, Tunix applies no chat template, adds no end-of-turn token and cuts prompts at their end, so it
is given ids.
"""

import hashlib
from typing import Any

from ...specs.workloads import DataArgs
from ..model.chat import ChatFormat
from .layouts import Pair
from .rows import Dropped


def tokenize(pair: Pair, chat: ChatFormat, settings: DataArgs) -> dict[str, Any]:
    try:
        rendered = chat.render(pair.prompt)
    except ValueError as error:
        raise Dropped("refused by the chat template", str(error)) from None
    prompt, chosen, rejected = chat.encode([rendered, pair.chosen, pair.rejected])
    # A reply that is cut loses its end-of-turn token too, or the model would learn to stop mid-sentence.
    limit = settings.max_reply_tokens
    chosen_ids, rejected_ids = ([*reply, chat.end_of_turn][:limit] for reply in (chosen, rejected))
    if chosen_ids == rejected_ids:
        raise Dropped(
            "equal after truncation",
            f"the replies share their first {limit} tokens; raise data.maxReplyTokens",
        )
    return {
        "prompt_ids": prompt[-settings.max_prompt_tokens :],
        "chosen_ids": chosen_ids,
        "rejected_ids": rejected_ids,
        "cut_prompt": len(prompt) > settings.max_prompt_tokens,
        "cut_chosen": len(chosen) >= limit,
        "cut_rejected": len(rejected) >= limit,
        # Hashes of content decide the split and the order, so neither depends on how Ray cuts the work.
        "prompt_hash": _hash(rendered),
        "pair_hash": _hash(repr((rendered, pair.chosen, pair.rejected))),
    }


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
