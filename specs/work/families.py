"""The families of models that can be trained and served, each as what sets it apart from Llama."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import show


class Norms(NamedTuple):
    """The names of a layer's RMS norms, in the order in which they are applied."""

    before_attention: str = "input_layernorm"
    after_attention: str | None = None
    before_mlp: str = "post_attention_layernorm"
    after_mlp: str | None = None


class Family(NamedTuple):
    defaults: Mapping[str, Any]
    """What transformers takes for a key that a config leaves out."""
    gguf_name: str
    """llama.cpp's name for the architecture."""
    gguf_interleaves: bool = False
    """Whether its files interleave the two halves of each query and key head."""
    ignores: tuple[str, ...] = ()
    """The keys that transformers drops from a config."""
    refuses: tuple[str, ...] = ()
    """The keys, when they are set, on whose meaning transformers and vLLM disagree."""
    activation_key: str = "hidden_act"
    activation: str = "silu"
    norms: Norms = Norms()
    norm_offset: int = 0
    """What is added to a norm's stored weights."""
    has_head_norms: bool = False
    has_biases: bool = False
    """Whether the query, key and value projections have a bias. No key of the config says so."""
    scales_embedding: bool = False
    """Whether embeddings are multiplied by the square root of their width."""
    windowed: tuple[bool, ...] = ()
    """Which layers have a sliding window, as a pattern that repeats, unless the config lists them. Empty: none may."""
    is_known_on_tpus: bool = True
    """Whether the release tests of vLLM's TPU build cover the family."""
    vllm_options: Mapping[str, Any] = {}


_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32}
_GEMMA_SIZES = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256}
_GEMMA = Family(
    _GEMMA_SIZES | {"sliding_window": 4096, "tie_word_embeddings": True},
    gguf_name="gemma2",
    activation_key="hidden_activation",
    activation="gelu_pytorch_tanh",
    norms=Norms(
        "input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"
    ),
    norm_offset=1,
    scales_embedding=True,
)
FAMILIES = {
    "llama": Family({"max_position_embeddings": 2048}, "llama", gguf_interleaves=True),
    # A Qwen has a window only with use_sliding_window, which is refused.
    "qwen2": Family(_QWEN, "qwen2", ignores=("sliding_window",), has_biases=True),
    "qwen3": Family(_QWEN | {"head_dim": 128}, "qwen3", ignores=("sliding_window",), has_head_norms=True),
    "mistral": Family(
        {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
        gguf_name="llama",
        gguf_interleaves=True,
        windowed=(True,),
        is_known_on_tpus=False,
        # Mistral's repositories have their own formats too. vLLM prefers those, and then ignores the chat template.
        vllm_options={"tokenizer_mode": "hf", "config_format": "hf", "load_format": "hf"},
    ),
    "gemma2": _GEMMA._replace(
        defaults={
            **_GEMMA.defaults,
            **{"max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30},
        },
        windowed=(True, False),
        is_known_on_tpus=False,
    ),
    "gemma3_text": _GEMMA._replace(
        defaults={
            **_GEMMA.defaults,
            **{"max_position_embeddings": 131072, "vocab_size": 262208, "sliding_window_pattern": 6},
            **{"rope_theta": 1e6, "rope_local_base_freq": 1e4},
        },
        gguf_name="gemma3",
        refuses=("attn_logit_softcapping", "final_logit_softcapping"),
        has_head_norms=True,
        windowed=(True, True, True, True, True, False),
    ),
}
WRAPPERS = {"gemma3": "gemma3_text"}
"""The `model_type` of each model that also reads images, and the family of the text model inside it."""


def why_not_family(model_type: object) -> str | None:
    """Return why a model of this `model_type` cannot be used, or None if it can."""
    known = [*FAMILIES, *WRAPPERS]
    return None if model_type in known else f"the architecture is {show(model_type)}; choose from {', '.join(known)}"
