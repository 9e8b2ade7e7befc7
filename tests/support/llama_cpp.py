"""llama.cpp's server on a whole model of ours. conda-forge's build has no converter, so the file is written here."""

import contextlib
import json
import socket
import subprocess
import time

import gguf
import httpx
import numpy as np

from sliceyard.specs.work.architecture import read_architecture
from sliceyard.specs.work.weight_files import find_weights
from sliceyard.workloads.export.gguf_adapter import in_gguf_order, tensor_name
from sliceyard.workloads.export.source import read_values
from support.commands import tool


def write_base(folder, file):
    """Write the model in `folder`, which has a byte-level tokenizer, in float32."""
    shape = read_architecture(folder / "config.json", "model")
    writer = gguf.GGUFWriter(file, shape.traits.gguf_name)
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.max_positions)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(shape.norm_epsilon)
    writer.add_rope_freq_base(shape.rope.theta)
    for value, add in (
        (shape.window, writer.add_sliding_window),
        (shape.score_cap, writer.add_attn_logit_softcapping),
        (shape.logit_cap, writer.add_final_logit_softcapping),
    ):
        if value:
            add(value)
    _add_tokenizer(writer, folder)
    for name, tensor in find_weights(folder, shape, "model").tensors.items():
        values = read_values(tensor) + np.float32(shape.traits.norm_offset * name.endswith("norm.weight"))
        writer.add_tensor(tensor_name(shape, name), in_gguf_order(shape, name, values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def _add_tokenizer(writer, folder):
    stored, config = (json.loads((folder / f"tokenizer{it}.json").read_text()) for it in ("", "_config"))
    numbers, special = stored["model"]["vocab"], {it["content"] for it in stored["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in tokens])
    writer.add_token_merges(
        [it if isinstance(it, str) else " ".join(it) for it in stored["model"]["merges"]] or ["a b"]
    )
    writer.add_eos_token_id(numbers[config["eos_token"]])
    writer.add_chat_template(config["chat_template"])


@contextlib.contextmanager
def llama_server(base, *options):
    """Yield a client of a server on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [tool("llama-server"), "--model", base, "--host", "127.0.0.1", "--port", port, "--offline", *options]
    log = base.with_suffix(".log")
    with (
        log.open("w") as file,
        subprocess.Popen([*map(str, command)], stdout=file, stderr=file) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        try:
            while not _is_up(client):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield client
        finally:
            server.terminate()


def _is_up(client):
    with contextlib.suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False
