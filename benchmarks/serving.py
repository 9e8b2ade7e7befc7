"""Tokens per second of a rehearsal's service (SmolLM2, Ray Serve) and of `llama-server`, both in float32.

Eight `openai` clients stream 16 replies of up to 64 tokens, and then one streams 4. An untimed run with 8 comes first,
on other prompts. The servers run one after the other, on the same cores.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

from sliceyard.rehearsal.scale import DEFAULT_DATA
from support.llama_cpp import llama_server, write_base
from support.models import real_model

STACK = {"config": {"tpuSlices": {"main": {"topology": "2x4"}}, "workloads": {"model": "a/b", "serve": {}}}}
PROMPTS = [json.loads(line)["prompt"] for line in DEFAULT_DATA.read_text().splitlines()[:32]]


def rate(service: dict[str, str], clients: int, prompts: list[str]) -> float:
    client = openai.OpenAI(base_url=service["url"], api_key="none")

    def ask(prompt: str) -> int:
        *_, last = client.chat.completions.create(
            model=service["model"],
            messages=[{"role": "user", "content": prompt}],
            max_tokens=64,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        )
        return last.usage.completion_tokens

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        return sum(threads.map(ask, prompts)) / (time.perf_counter() - started)


def rates(name: str, service: dict[str, str]) -> float:
    rate(service, 8, PROMPTS[16:])
    eight, one = rate(service, 8, PROMPTS[:16]), rate(service, 1, PROMPTS[:4])
    print(f"{name}: {eight:.1f} tokens/s for 8 clients, and {one:.1f} for 1", flush=True)
    return eight


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (stack := Path(scratch, "stack.yaml")).write_text(json.dumps(STACK))
        command = [Path(sys.executable).with_name("sliceyard"), "rehearse", stack, "--dir", scratch, "--json", "--keep"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as rehearsal:
            try:
                service = json.loads(rehearsal.stdout.readline())["stages"][-1]["result"]
                ours = rates("ours", service)
            finally:
                rehearsal.send_signal(signal.SIGINT)
        base, cache = (
            write_base(real_model(), Path(scratch, "base.gguf")),
            ("--cache-type-k", "f32", "--cache-type-v", "f32"),
        )
        with llama_server(base, "--parallel", 8, "--ctx-size", 2048, *cache) as peer:
            theirs = rates("llama-server", {"url": f"{peer.base_url}/v1", "model": "base"})
    print(f"with 8 clients, ours is {ours / theirs:.2f}x")
