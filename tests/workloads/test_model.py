import json

import jax.numpy as jnp
import numpy as np
import pytest

from sliceyard.rehearsal.scale import DEFAULT_DATA, DEFAULT_MODEL
from sliceyard.specs.errors import InputError
from sliceyard.workloads.model.chat import ChatFormat
from support import networks, reference
from support.models import CONFIGS, PROBE, real_model, write_model

RECORDED = json.loads(reference.RECORDED.read_text())


def error(folder, kind, **options):
    return np.abs(networks.logits(networks.load(folder, **options), PROBE)[reference.SAMPLE] - RECORDED[kind]).max()


@pytest.mark.parametrize("kind", CONFIGS)
def test_logits_match_those_recorded_from_transformers(tmp_path, kind):
    assert error(write_model(tmp_path / kind, kind), kind) < 1e-3


@pytest.mark.parametrize("kind", ["qwen3", "llama", "gemma3"])
def test_bfloat16_as_on_a_tpu_stays_close(tmp_path, kind):
    assert 1e-4 < error(write_model(tmp_path / kind, kind), kind, dtype=jnp.bfloat16) < 0.3


def test_a_missing_shard_is_named(tmp_path):
    folder = write_model(tmp_path / "model", "llama")
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match="download the model again"):
        networks.load(folder)


@pytest.mark.slow
def test_the_recording_is_what_transformers_computes_today():
    for kind, values in reference.record().items():
        np.testing.assert_allclose(values, RECORDED[kind], atol=1e-4)


@pytest.mark.slow
def test_a_real_models_logits_match_transformers():
    folder = real_model()
    # Text, since on random tokens there are positions where transformers' float32 is 2e-3 from its own float64.
    chat = ChatFormat(folder, DEFAULT_MODEL)
    rows = map(json.loads, DEFAULT_DATA.read_text().splitlines())
    turns = [
        {"role": role, "content": row[key]}
        for row in rows
        for role, key in (("user", "prompt"), ("assistant", "chosen"))
    ]
    tokens = chat.encode([chat.render(turns)])[0][:512]
    ours, theirs = (
        networks.logits(networks.load(folder), tokens),
        reference.logits(reference.load(folder), tokens),
    )
    assert np.abs(ours - theirs).max() < 1e-3


@pytest.mark.slow
def test_peft_loads_our_adapter_and_computes_the_same(tiny_model, trained):
    adapter = trained[1]["adapter"]
    ours = networks.logits(networks.load(tiny_model, adapter), PROBE)
    assert np.abs(ours - reference.logits(reference.load(tiny_model, adapter), PROBE)).max() < 1e-3
    assert np.abs(ours - reference.logits(reference.load(tiny_model), PROBE)).max() > 0.1
