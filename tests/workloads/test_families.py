"""What each family adds, in training and in generation. test_model.py and test_engine.py compare whole passes."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from sliceyard.specs.errors import InputError
from sliceyard.specs.work.architecture import parse_architecture, read_architecture
from sliceyard.specs.work.families import FAMILIES
from sliceyard.specs.work.jobs import Model
from sliceyard.specs.work.weight_files import find_weights
from sliceyard.workloads.model.engine import Engine, Reply
from sliceyard.workloads.train.worker import tune
from support import networks, reference, trl_peer
from support.model_edits import tensors_of
from support.models import CONFIGS, PROBE, SIZES, write_model
from support.training import Listener, make_job

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def wrapped(folder, prefix, images="vision_tower.a.weight"):
    """Write the tiny Gemma 3 as the text model of one that also reads images."""
    tensors = tensors_of(write_model(folder, "gemma3"))
    for file in folder.glob("model*"):
        file.unlink()
    renamed = {prefix + name.removeprefix("model."): tensor for name, tensor in tensors.items()}
    save_file(renamed | {images: np.zeros(2, np.float32)}, folder / "model.safetensors")
    text = json.loads((folder / "config.json").read_text())
    config = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "text_config": text}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_every_family_has_a_model_that_is_compared_with_transformers():
    assert {config["model_type"] for config in CONFIGS.values()} == {*FAMILIES}


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_the_text_model_of_a_gemma_that_reads_images_is_loaded_and_the_rest_is_named(tmp_path, prefix):
    folder = wrapped(tmp_path, prefix)
    weights = find_weights(folder, read_architecture(folder / "config.json", ""), "gemma")
    assert weights.renamed == [] and "for images that are not used" in weights.notes[0]
    recorded = json.loads(reference.RECORDED.read_text())["gemma3"]
    assert np.abs(networks.logits(networks.load(folder), PROBE)[reference.SAMPLE] - recorded).max() < 1e-3


@pytest.mark.parametrize(
    ("prefix", "images", "words"),
    [("model.", "vision_tower.a", "weight files lack"), ("model.language_model.", "audio_tower.a", "no place for")],
)
def test_a_wrapper_whose_tensors_transformers_would_not_find_is_refused(tmp_path, prefix, images, words):
    with pytest.raises(InputError, match=words):
        networks.load(wrapped(tmp_path, prefix, images))


def test_a_window_that_is_null_is_off_and_one_that_is_left_out_has_its_default():
    mistral = SIZES | {"model_type": "mistral"}
    windows = [parse_architecture(mistral | it).attention_of(1)[0] for it in ({}, {"sliding_window": None})]
    assert windows == [4096, None]


def test_gemma_3s_ropes_are_the_same_in_the_old_and_the_new_form():
    ropes = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
    }
    old = SIZES | CONFIGS["gemma3"]
    new = {key: it for key, it in old.items() if not key.startswith("rope")} | {"rope_parameters": ropes}
    assert parse_architecture(new) == parse_architecture(old)


@pytest.mark.integration
def test_generation_keeps_to_the_window_in_a_batch_and_past_the_end_of_its_first_cache(tmp_path):
    folder = write_model(tmp_path, "gemma3")
    engine, network = Engine(Model(name="m", source=str(folder), revision="0"), None, 2), networks.load(folder)
    engine.chat.stop_tokens.clear()
    for reply in engine.complete(Reply(PROBE[:length], 128 + 8 - length, 0) for length in (9, 90)):
        whole = networks.logits(network, reply.prompt + reply.tokens)
        assert whole[len(reply.prompt) - 1 : -1].argmax(axis=1).tolist() == reply.tokens


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["qwen2", "mistral", "gemma2", "gemma3"])
def test_packed_training_gives_trls_losses(tmp_path, kind):
    """A rejected reply lies further from its prompt in the row than by position, which a window must not count."""
    job = make_job(write_model(tmp_path / "model", kind), tmp_path, learning_rate=1e-3)
    assert tune(job, Listener())["losses"] == pytest.approx(trl_peer.losses(job, 8), abs=1e-4)


@pytest.mark.slow
def test_peft_applies_our_adapter_to_a_gemma_that_reads_images_as_we_do(tmp_path):
    import torch
    import transformers

    folder = write_model(tmp_path / "model", "gemma3")
    text = json.loads((folder / "config.json").read_text())
    for file in folder.glob("model*"):
        file.unlink()
    torch.manual_seed(0)
    config = transformers.Gemma3Config(text_config=text | {"initializer_range": 0.1}, vision_config=VISION)
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(folder)
    adapter = tune(make_job(folder, tmp_path), Listener())["adapter"]
    ours = networks.logits(networks.load(folder, adapter), PROBE)
    assert np.abs(ours - reference.logits(reference.load(folder, adapter), PROBE)).max() < 1e-3
    assert np.abs(ours - reference.logits(reference.load(folder), PROBE)).max() > 0.01
    [reply] = Engine(Model(name="m", source=str(folder), revision="0"), adapter, 1).complete([Reply(PROBE, 1, 1)])
    assert reply.tokens == [ours[-1].argmax()]
