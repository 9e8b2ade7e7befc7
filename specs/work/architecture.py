"""A model's architecture, read from its config.json and checked for features that are not supported."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import InputError, show
from .families import FAMILIES, WRAPPERS, Family, why_not_family
from .rope import FULL, LAYER_TYPES, SLIDING, Rope, parse_rope, parse_two_ropes, positive

if TYPE_CHECKING:
    from upath import UPath

MODEL_FILES = ("*.json", "*.jinja", "*.model", "merges.txt", "*.safetensors")
ADAPTER_CONFIG = "adapter_config.json"
MERGE_ADAPTER = "merge the adapter into its base model with PEFT's merge_and_unload, and save that into an empty folder"
SIZE_KEYS = (
    *("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"),
    *("head_dim", "vocab_size", "max_position_embeddings"),
)
# With one of these set, transformers or vLLM computes something that we do not, or reads other files.
_UNSUPPORTED = (
    *("attention_bias", "mlp_bias", "use_sliding_window", "quantization_config", "attention_chunk_size"),
    *("dual_chunk_attention_config", "transformers_weights", "configuration_files", "use_bidirectional_attention"),
)
_ONLY_VALUES = {"is_causal": True, "partial_rotary_factor": 1, "logit_scale": 1}
_NUMBERS_OF_SOME = (
    "query_pre_attn_scalar",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "rope_local_base_freq",
)
_MOST_CONFIG_BYTES, _LONGEST_PATTERN = 2**20, 1024
# In bfloat16 this many parameters take half of a GiB, and the cache has the rest.
_MOST_PARAMETERS_IN_A_GIB = 8.5e9 / 32


class Architecture(NamedTuple):
    family: str
    layers: int
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    norm_epsilon: float
    tied_embedding: bool
    max_positions: int
    rope: Rope
    score_scale: float
    """The factor on attention scores."""
    score_cap: float | None = None
    """The bound that a tanh puts on attention scores. `logit_cap` is the same for logits."""
    logit_cap: float | None = None
    window: int | None = None
    """The number of tokens that a token attends to in a windowed layer, itself included."""
    windowed: tuple[bool, ...] = (False,)
    """Which layers are windowed, as a pattern that repeats."""
    window_rope: Rope | None = None
    """The rotary embedding of the windowed layers, if it is not `rope`."""
    is_wrapped: bool = False
    """Whether this is the text model inside one that also reads images."""

    @property
    def traits(self) -> Family:
        return FAMILIES[self.family]

    def attention_of(self, layer: int) -> tuple[int | None, Rope]:
        """Return a layer's window, if it has one, and its rotary embedding."""
        is_windowed = self.windowed[layer % len(self.windowed)]
        return (self.window, self.window_rope or self.rope) if is_windowed else (None, self.rope)

    def module_name(self, layer: int, module: str) -> str:
        """Return the full name, as PEFT and vLLM know it, of one of a layer's `projections`."""
        return f"{'model.language_model' if self.is_wrapped else 'model'}.layers.{layer}.{module}"

    @property
    def layer_parameters(self) -> int:
        return sum(map(math.prod, self.projections.values()))

    @property
    def parameters(self) -> int:
        return self.layers * self.layer_parameters + self.width * self.vocabulary * (1 if self.tied_embedding else 2)

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """Return the shape, (outputs, inputs), of each matrix in a layer, by its module's name."""
        width, mlp = self.width, self.mlp_width
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        return {
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, queries),
            "mlp.gate_proj": (mlp, width),
            "mlp.up_proj": (mlp, width),
            "mlp.down_proj": (width, mlp),
        }

    @property
    def layer_tensors(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each tensor in a layer, by its name."""
        traits, matrices = self.traits, self.projections
        biased = [f"self_attn.{letter}_proj" for letter in "qkv" if traits.has_biases]
        return {
            **{f"{name}.weight": shape for name, shape in matrices.items()},
            **{f"{name}.weight": (self.width,) for name in traits.norms if name},
            **{f"self_attn.{letter}_norm.weight": (self.head_width,) for letter in "qk" if traits.has_head_norms},
            **{f"{name}.bias": matrices[name][:1] for name in biased},
        }

    def tensor_parallelism(self, devices: int) -> int:
        """Return the largest divisor of `devices` that also divides every sharded dimension."""
        sizes = (devices, self.heads, self.kv_heads, self.head_width, self.width, self.mlp_width)
        return max(n for n in range(1, devices + 1) if all(size % n == 0 for size in (*sizes, self.vocabulary)))

    def adapter_values(self, rank: int) -> int:
        return rank * self.layers * sum(map(sum, self.projections.values()))

    def chips_to_predict(self, chips_per_host: int, chip_gib: float) -> int:
        """Return the chips for one copy of the model: one, which is fastest, or a whole host for a large model."""
        return 1 if self.parameters <= _MOST_PARAMETERS_IN_A_GIB * chip_gib else chips_per_host

    def devices_to_serve(self, devices: int, *, has_adapter: bool) -> int:
        """Return how many of a slice's devices vLLM is to split the model over."""
        # With more devices than key-value heads, vLLM copies those heads but not an adapter's part of them,
        # so the model that answers would differ from the one that was trained.
        return self.kv_heads if has_adapter and not devices % self.kv_heads else devices

    def indivisible_by(self, chips: int) -> str | None:
        """Return the heads that vLLM cannot split over `chips` chips, worded for a message, or None."""
        if self.heads % chips:
            return f"{self.heads} heads"
        return f"{self.kv_heads} key-value heads" if self.kv_heads % chips and chips % self.kv_heads else None


def read_architecture(config_file: "Path | UPath", name: str) -> Architecture:
    """Read a config.json. Raise InputError, about the model called `name`, if it is missing or cannot be used."""
    try:
        with config_file.open("rb") as file:
            if len(content := file.read(_MOST_CONFIG_BYTES + 1)) > _MOST_CONFIG_BYTES:
                raise ValueError("it is over 1 MiB")
        return parse_architecture(json.loads(content))
    except FileNotFoundError:
        if (config_file.parent / ADAPTER_CONFIG).exists():
            raise InputError.at(name, f"is a PEFT adapter, and not a whole model; {MERGE_ADAPTER}") from None
        raise InputError.at(name, "has no config.json; give a model in Hugging Face's format") from None
    except KeyError as error:
        raise InputError.at(name, f"its config.json lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError.at(name, f"its config.json cannot be used: {error}") from None


def parse_architecture(config: dict[str, Any]) -> Architecture:
    """Return the network that transformers would build from a config. Raise ValueError if ours would differ."""
    if reason := why_not_family(config.get("model_type")):
        raise ValueError(reason)
    is_wrapped = config["model_type"] in WRAPPERS
    _check_class(config, "ForConditionalGeneration" if is_wrapped else "ForCausalLM")
    config = _text_config(config) if is_wrapped else config
    traits = FAMILIES[family := config["model_type"]]
    config = {
        key: it for key, it in {**traits.defaults, **config}.items() if it is not None and key not in traits.ignores
    }
    for key in filter(config.__contains__, SIZE_KEYS):
        _size(config, key)
    _check_features(config, traits)
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads", heads)
    head_width = config.get("head_dim", config["hidden_size"] // heads)
    if heads % kv_heads:
        raise ValueError(f"num_key_value_heads is {kv_heads}, which does not divide the {heads} attention heads")
    if head_width % 2 or not head_width:
        raise ValueError(f"head_dim is {head_width}, and the rotary embedding needs a positive even number")
    if not isinstance(tied := config.get("tie_word_embeddings", False), bool):
        raise ValueError(f"tie_word_embeddings is {show(tied)}; write true or false")
    # These keys mean something only in a family that has a default for them.
    own = {key: positive(config, key) for key in _NUMBERS_OF_SOME if key in traits.defaults and key in config}
    rope, window_rope = parse_two_ropes(config) if "rope_local_base_freq" in own else (parse_rope(config), None)
    window, windowed = _parse_window(config, traits)
    return Architecture(
        family=family,
        layers=config["num_hidden_layers"],
        vocabulary=config["vocab_size"],
        width=config["hidden_size"],
        mlp_width=config["intermediate_size"],
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        norm_epsilon=positive({"rms_norm_eps": 1e-6} | config, "rms_norm_eps"),
        tied_embedding=tied,
        max_positions=config["max_position_embeddings"],
        rope=rope,
        score_scale=(own.get("query_pre_attn_scalar") or head_width) ** -0.5,
        score_cap=own.get("attn_logit_softcapping"),
        logit_cap=own.get("final_logit_softcapping"),
        window=window,
        windowed=windowed,
        window_rope=window_rope,
        is_wrapped=is_wrapped,
    )


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config of the text model inside a wrapper, with those of the wrapper's keys that apply to it."""
    outer = {key: config[key] for key in _UNSUPPORTED if config.get(key)}
    own = {"model_type": WRAPPERS[config["model_type"]], "tie_word_embeddings": config.get("tie_word_embeddings", True)}
    return config["text_config"] | outer | own


def _check_class(config: dict[str, Any], ending: str) -> None:
    """Refuse a model that was saved from a class other than a language model of transformers' own."""
    classes = config.get("architectures")
    if classes and not any(name.endswith(ending) for name in classes):
        raise ValueError(f"architectures is {show(classes)}, which writes no text; choose a ...{ending} model")
    if code := config.get("auto_map", {}).get("AutoModelForCausalLM"):
        raise ValueError(
            f"auto_map names the model's own code, {show(code)}, which is never run; choose another model, or "
            f"remove auto_map if that code computes what a plain {config['model_type']} does"
        )


def _check_features(config: dict[str, Any], traits: Family) -> None:
    """Refuse the keys that would load without complaint, and leave us computing something else."""
    for feature in filter(config.get, (*_UNSUPPORTED, *traits.refuses)):
        raise ValueError(f"{feature} is not supported; choose a model without it")
    for key, only in (_ONLY_VALUES | {traits.activation_key: traits.activation}).items():
        if config.get(key) not in (None, only):
            raise ValueError(f"{key} is {show(config[key])}; only {only} is supported")


def _parse_window(config: dict[str, Any], traits: Family) -> tuple[int | None, tuple[bool, ...]]:
    """Return the sliding window, if there is one, and the pattern of the layers that have it."""
    allowed = LAYER_TYPES if traits.windowed else (FULL,)
    if others := [kind for kind in config.get("layer_types", ()) if kind not in allowed]:
        raise ValueError(f"layer_types has {show(others[0])}; only {' or '.join(allowed)} is supported")
    if not traits.windowed:
        if config.get("sliding_window") and positive(config, "sliding_window") < config["max_position_embeddings"]:
            raise ValueError("sliding_window is not supported; choose a model without it")
        return None, (False,)
    window = _size(config, "sliding_window") if "sliding_window" in config else None
    if kinds := config.get("layer_types"):
        if len(kinds) != config["num_hidden_layers"]:
            raise ValueError(f"layer_types lists {len(kinds)} layers, and there are {config['num_hidden_layers']}")
        return window, tuple(kind == SLIDING for kind in kinds)
    if "sliding_window_pattern" in traits.defaults:
        return window, (True,) * (_size(config, "sliding_window_pattern", _LONGEST_PATTERN) - 1) + (False,)
    return window, traits.windowed


def _size(config: dict[str, Any], key: str, limit: int = 2**31) -> int:
    if type(config[key]) is not int or not 0 < config[key] < limit:
        raise ValueError(f"{key} is {show(config[key])}, and not a size")
    return config[key]
