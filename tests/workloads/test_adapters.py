"""A PEFT adapter is applied whole, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from sliceyard.specs.errors import InputError
from sliceyard.specs.work.architecture import read_architecture
from sliceyard.workloads.model.decoder import Decoder
from sliceyard.workloads.model.tensors import Adapter, Lora, read_adapter, write_adapter
from support import reference
from support.model_edits import configured, cut, edited, removed, written
from support.models import PROBE

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
QUERY = "base_model.model.model.layers.{}.self_attn.q_proj.lora_{}.weight"


@pytest.fixture(scope="module")
def architecture(tiny_model):
    return read_architecture(tiny_model / "config.json", "tiny")


@pytest.fixture
def folder(architecture, tmp_path):
    tensors = {
        f"base_model.model.model.layers.{layer}.{module}.lora_{letter}.weight": np.full(size, 0.5, np.float32)
        for layer in range(architecture.layers)
        for module, shape in architecture.projections.items()
        if len(shape) == 2
        for letter, size in (("A", (4, shape[1])), ("B", (shape[0], 4)))
    }
    write_adapter(Adapter(Lora(4, 8), tensors), str(tmp_path), "tiny")
    return tmp_path


def changed(change):
    return lambda folder: save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


def adding(name, dtype=np.float32):
    return changed(lambda tensors: tensors | {name: np.ones((4, 64), dtype)})


def keeping(words):
    return changed(lambda tensors: {name: tensor for name, tensor in tensors.items() if words in name})


@pytest.mark.parametrize(
    ("edits", "count"),
    [
        ([], 28),
        ([configured(CONFIG, use_dora=False, rank_pattern={}, modules_to_save=None, lora_dropout=0.1)], 28),
        ([changed(lambda tensors: {name: it.astype(jnp.bfloat16) for name, it in tensors.items()})], 28),
        ([keeping("q_proj"), configured(CONFIG, target_modules=["q_proj"])], 4),
        ([keeping("mlp"), configured(CONFIG, target_modules=r".*\.mlp\..*")], 12),
    ],
)
def test_a_plain_lora_is_read_as_float32(folder, architecture, edits, count):
    adapter = read_adapter(str(edited(folder, *edits)))
    adapter.check_fits(architecture)
    assert adapter.lora == (4, 8) and len(adapter.tensors) == count
    assert all(tensor.dtype == np.float32 and (tensor == 0.5).all() for tensor in adapter.tensors.values())


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (removed(WEIGHTS), f"{WEIGHTS}: is missing"),
        (removed(CONFIG), f"{CONFIG}: is missing"),
        (cut(WEIGHTS, 0), f"{WEIGHTS}: is damaged"),
        (cut(WEIGHTS, -1), f"{WEIGHTS}: is damaged"),
        (cut(CONFIG, 30), f"{CONFIG}: is damaged"),
        (written(CONFIG, b"[]"), f"{CONFIG}: is damaged"),
        (configured(CONFIG, r=0), "plain LoRA .r: "),
        (configured(CONFIG, peft_type="IA3"), "peft_type"),
        (configured(CONFIG, bias="all"), "bias"),
        (configured(CONFIG, init_lora_weights="pissa"), "init_lora_weights"),
        (configured(CONFIG, use_rslora=True), "use_rslora is True"),
        (configured(CONFIG, alpha_pattern={"q_proj": 2}), "alpha_pattern"),
        (configured(CONFIG, an_option_to_come=3), "an_option_to_come is 3"),
        (configured(CONFIG, r=8), "wrong shape"),
        (configured(CONFIG, target_modules=["q_proj"]), "down_proj.* would not be used"),
        (adding("base_model.model.lm_head.weight"), "lm_head.weight, which would not be used"),
        (adding(QUERY.format(2, "A")), "layers.2.* would not be used"),
        (adding(QUERY.format(0, "A"), np.int8), "as I8"),
        (keeping("lora_A"), "lacks .*lora_B"),
        (keeping("layers.0"), "lacks .*layers.1"),
    ],
)
def test_an_adapter_that_would_be_applied_in_part_is_refused(folder, tiny_model, architecture, edit, words):
    with pytest.raises(InputError, match=words):
        Decoder(tiny_model, architecture, jax.devices(), np.float32).hold({1: read_adapter(str(edited(folder, edit)))})


@pytest.mark.slow
@pytest.mark.parametrize("targets", ["all-linear", ["q_proj", "down_proj"]])
def test_an_adapter_that_peft_saved_computes_what_peft_does(tiny_model, architecture, tmp_path, targets):
    import peft
    import torch

    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=targets, init_lora_weights=False)
    theirs = peft.get_peft_model(reference.load(tiny_model), config)
    theirs.save_pretrained(tmp_path)
    decoder = Decoder(tiny_model, architecture, jax.devices(), np.float32)
    decoder.hold({1: read_adapter(str(tmp_path))})
    start, cache = np.zeros(1, np.int32), decoder.empty_cache(1, 128)
    ours = decoder.predict(decoder.advance(np.array([PROBE]), start, np.ones(1, np.int32), cache)).logits[-1]
    assert np.abs(ours - reference.logits(theirs, PROBE)[-1]).max() < 1e-3
