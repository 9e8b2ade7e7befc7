import json

import pytest

from sliceyard.specs.architecture import read_architecture
from sliceyard.specs.errors import InputError
from sliceyard.specs.sources import choose_files
from sliceyard.specs.workloads import source_kind
from support.models import write_model


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gpt2"}, "the architecture is 'gpt2'"),
        ({"attention_bias": True}, "attention_bias is not supported"),
        ({"hidden_act": "gelu"}, "only silu"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope scaling 'yarn'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
    ],
)
def test_a_model_that_we_would_compute_wrongly_is_refused(tiny_model, tmp_path, change, cause):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tiny_model / "config.json").read_text()) | change))
    with pytest.raises(InputError, match=cause):
        read_architecture(tmp_path / "config.json", "the-model")


def test_the_parameter_count_is_that_of_the_weights(tmp_path):
    folder = write_model(tmp_path / "model", "llama3")
    stored = sum(path.stat().st_size for path in folder.glob("*.safetensors")) / 4
    assert read_architecture(folder / "config.json", "").parameters == pytest.approx(stored, rel=0.02)


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("a/b", "hub"),
        ("./a/b", "local"),
        ("a/b.jsonl", "local"),
        ("pairs", "local"),
        ("/a", "local"),
        ("gs://a/b", "bucket"),
    ],
)
def test_a_source_is_told_by_its_spelling(source, kind):
    assert source_kind(source) == kind


def test_only_the_training_split_is_read():
    splits = ("train_prefs", "train_sft", "train_gen", "test_prefs")
    names = ["README.md", ".gitattributes", *(f"data/{split}-00000-of-00001.parquet" for split in splits)]
    assert choose_files(names, None, "") == ["data/train_prefs-00000-of-00001.parquet"]
    assert choose_files(names, "test_prefs", "") == ["data/test_prefs-00000-of-00001.parquet"]
    assert choose_files(["train.jsonl", "test.jsonl", "._train.jsonl"], None, "") == ["train.jsonl"]
    assert choose_files(["b.jsonl", "a.jsonl"], None, "") == ["a.jsonl", "b.jsonl"]
    with pytest.raises(InputError, match="has no split 'train'"):
        choose_files(names, "train", "")
