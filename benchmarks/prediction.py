"""Greedy generation on SmolLM2 in float32: our engine, and transformers' `generate`.

Each gets the same prompts as one batch, and runs once untimed. Tokens after a reply's end are not counted.
"""

import json
import time
from collections.abc import Callable

import numpy as np
import torch

from sliceyard.rehearsal.scale import DEFAULT_DATA
from sliceyard.specs.work.jobs import Model
from sliceyard.specs.work.settings import PredictArgs
from sliceyard.workloads.model.engine import Engine, Reply
from support import reference
from support.models import real_model

BATCH, NEW_TOKENS = PredictArgs().batch_size, 48


def rate(work: Callable[[], int]) -> float:
    work()
    started = time.perf_counter()
    return work() / (time.perf_counter() - started)


def main() -> None:
    folder = real_model()
    engine, replies = Engine(Model(name="model", source=str(folder), revision="0"), None, BATCH), {}
    texts = [json.loads(line)["prompt"] for line in DEFAULT_DATA.read_text().splitlines()[:BATCH]]
    prompts = engine.chat.encode([engine.chat.render([{"role": "user", "content": text}]) for text in texts])
    width, stops = max(map(len, prompts)), list(engine.chat.stop_tokens)
    padded = np.array([[-1] * (width - len(prompt)) + prompt for prompt in prompts])

    def ours() -> int:
        asked = [Reply(prompt, NEW_TOKENS) for prompt in prompts]
        count = sum(len(reply.tokens) for reply in engine.complete(asked))
        replies["ours"] = [reply.tokens for reply in asked]
        return count

    model = reference.load(folder)

    def transformers() -> int:
        tokens, mask = torch.tensor(padded.clip(0)), torch.tensor(padded >= 0).long()
        made = model.generate(
            tokens, attention_mask=mask, do_sample=False, max_new_tokens=NEW_TOKENS, eos_token_id=stops
        )
        rows = made[:, width:].tolist()
        replies["theirs"] = [row[: next((n for n, t in enumerate(row, 1) if t in stops), None)] for row in rows]
        return sum(map(len, replies["theirs"]))

    own = rate(ours)
    print(
        f"ours: {own:.1f} tokens/s, for {BATCH} prompts of up to {width} tokens and {NEW_TOKENS} new ones", flush=True
    )
    theirs = rate(transformers)
    print(f"transformers: {theirs:.2f} tokens/s; ours is {own / theirs:.2f}x")
    same = sum(a == b for a, b in zip(replies["ours"], replies["theirs"], strict=True))
    print(f"{same} of {BATCH} replies are those of transformers, token for token")


if __name__ == "__main__":
    main()
