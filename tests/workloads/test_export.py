import json
import tracemalloc
from datetime import UTC, datetime

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from sliceyard.cli import export
from sliceyard.launch.history.records import RunRecord
from sliceyard.launch.inputs import resolve_model
from sliceyard.specs import storage
from sliceyard.specs.errors import InputError
from sliceyard.workloads.export import merged
from sliceyard.workloads.export.gguf_adapter import ADAPTER_FILE, write_gguf
from sliceyard.workloads.export.source import Source
from sliceyard.workloads.model import tensors
from sliceyard.workloads.model.engine import Engine, Reply
from support import networks, reference
from support.commands import sliceyard
from support.llama_cpp import llama_server, write_base
from support.models import PROBE, real_model, write_model
from support.serving import write_random_adapter
from support.training import make_job, make_sft_job

KEY = "a" * 16


def in_type(folder, dtype):
    for file in folder.glob("*.safetensors"):
        cast = {name: it.astype(dtype) for name, it in safetensors.numpy.load_file(file).items()}
        safetensors.numpy.save_file(cast, file, {"format": "pt"})
    return folder


def add_run(root, model, strength=1.0, make=make_job, tuned=None):
    """Write a finished run with the adapter `tuned`, or a random one, and return the adapter's folder."""
    job = make(model, root / "runs/data/d").model_copy(update={"model": resolve_model(str(model))[0]})
    stage = "train" if make is make_job else "sft"
    folder = write_random_adapter(root / f"runs/{stage}/{KEY}/adapters/tuned", model, 0)
    stored = tensors.read_adapter(tuned or str(folder))
    tensors.write_adapter(
        tensors.Adapter(tensors.Lora(4, stored.lora.alpha * strength), stored.tensors), str(folder), "model"
    )
    stated = job.model_dump(mode="json") | {"tokensVersion": 2}
    record = RunRecord(stage=stage, key=KEY, finished_at=datetime.now(UTC), seconds=1, job=stated, result={})
    storage.write(folder.parents[1] / "record.json", record)
    return folder


@pytest.fixture
def exported(tmp_path, capsys):
    def run(to="out", form="merged", examples=8, words=(KEY[:6],)):
        export.run([*words], str(tmp_path), tmp_path, form, tmp_path / to, examples, True)
        return json.loads(capsys.readouterr().out)

    return run


def source_of(model, adapter):
    return Source.fetch(resolve_model(str(model))[0], str(adapter), weights=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_rounding_keeps_a_small_change_on_average_and_moves_no_exact_value(dtype):
    base = np.array([1, -1, 0.02, 0, 2**-14], dtype).astype(np.float32)
    random, change = np.random.default_rng(0), np.float32([-1e-4, 1e-4, 2e-6, 0, 0])
    rounded = merged.round_stochastically(np.tile(base + change, (200_000, 1)), dtype, random).astype(float)
    assert rounded.mean(axis=0) - base == pytest.approx(change, rel=0.06)
    assert [len(set(column)) for column in rounded.T] == [2, 2, 2, 1, 1]


@pytest.mark.parametrize("make", [make_job, make_sft_job])
def test_a_merged_model_is_the_base_with_its_adapter(tiny_model, tmp_path, exported, make):
    adapter, result = add_run(tmp_path, tiny_model, make=make), exported()
    assert result["marginKept"] == pytest.approx(1, abs=1e-3) and result["examples"] == 5 and not result["notes"]
    ours, theirs = networks.load(tmp_path / "out"), networks.load(tiny_model, str(adapter))
    assert np.abs(networks.logits(ours, PROBE) - networks.logits(theirs, PROBE)).max() < 1e-3
    # This model's own end token ends no turn.
    assert json.loads((tmp_path / "out/generation_config.json").read_text()) == {"eos_token_id": [0, 2]}


def test_the_reported_margin_is_the_one_that_training_measured(trained, tmp_path, exported):
    job, result = trained
    add_run(tmp_path, storage.locate(job.model.source), tuned=result["adapter"])
    assert exported()["adapterMargin"] * job.settings.beta == pytest.approx(result["heldOutMargin"], abs=1e-3)


def test_a_gentle_run_survives_bfloat16_which_rounding_to_the_nearest_would_undo(
    trained, tmp_path, exported, monkeypatch
):
    model = in_type(write_model(tmp_path / "model", "qwen3"), ml_dtypes.bfloat16)
    add_run(tmp_path, model, strength=0.002, tuned=trained[1]["adapter"])
    assert exported()["marginKept"] == pytest.approx(1, abs=0.1)
    exported("again", examples=0)
    assert all(it.read_bytes() == (tmp_path / "again" / it.name).read_bytes() for it in (tmp_path / "out").iterdir())
    monkeypatch.setattr(merged, "round_stochastically", lambda values, dtype, _: values.astype(dtype))
    nearest = exported("nearest")
    assert nearest["marginKept"] < 0.7 and "rounding has lost" in nearest["notes"][0]


def test_merging_holds_less_than_a_shard(tmp_path):
    model = write_model(tmp_path / "model", "llama", num_hidden_layers=64, intermediate_size=1024)
    source = source_of(model, write_random_adapter(tmp_path / "adapter", model, 0))
    (tmp_path / "warm").mkdir(), (tmp_path / "out").mkdir()
    merged.write_merged(source, tmp_path / "warm", str)
    tracemalloc.start()
    merged.write_merged(source, tmp_path / "out", str)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < min(it.stat().st_size for it in model.glob("*.safetensors"))


def test_without_its_data_a_run_is_exported_with_a_note(tiny_model, tmp_path, exported):
    add_run(tmp_path, tiny_model)
    storage.remove(tmp_path / "runs/data")
    assert "was not measured" in exported()["notes"][0] and (tmp_path / "out/config.json").exists()


def test_what_cannot_be_exported_is_refused_and_nothing_is_written(tmp_path, exported):
    add_run(tmp_path, model := write_model(tmp_path / "model", "qwen3"))
    before = sorted(tmp_path.iterdir())
    cases = {
        "is not empty": {"to": "model"},
        "cannot be used as a folder": {"to": "model/config.json"},
        "is not a finished run": {"words": ["bbbbbb"]},
        "is one run": {"words": [KEY, KEY]},
    }
    for message, arguments in cases.items():
        with pytest.raises(InputError, match=message):
            exported(**arguments)
    in_type(model, np.float16)
    with pytest.raises(InputError, match="has changed since run"):
        exported()
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.integration
def test_the_command_writes_a_gguf_adapter(tiny_model, tmp_path):
    add_run(tmp_path, tiny_model)
    done = sliceyard("export", KEY, "--dir", tmp_path, "--format", "gguf", "--to", tmp_path / "out")
    assert "a GGUF adapter for tiny-qwen3" in done.stdout and (tmp_path / "out" / ADAPTER_FILE).stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama3", "qwen2", "gemma3"])
def test_transformers_loads_a_merged_model(tmp_path, exported, kind):
    model = write_model(tmp_path / "model", kind)
    theirs = reference.load(model, add_run(tmp_path, model))
    (model / "model.safetensors.index.json").unlink()  # The export must write one.
    (tmp_path / "out").mkdir()
    merged.write_merged(source_of(model, next(tmp_path.glob("runs/train/*/adapters/tuned"))), tmp_path / "out", str)
    difference = reference.logits(reference.load(tmp_path / "out"), PROBE) - reference.logits(theirs, PROBE)
    assert np.abs(difference).max() < 1e-3


# llama.cpp takes these from a Gemma's size, and has no window for a Mistral.
_AS_LLAMA_CPP = {"query_pre_attn_scalar": 16, "sliding_window": 512}
_GEMMA3 = {"num_hidden_layers": 6, "sliding_window_pattern": 6, "rope_local_base_freq": 1e4, "rope_scaling": None}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "real"])
def test_llama_server_gives_our_log_probabilities_with_the_gguf_adapter(tmp_path, kind):
    changes = _AS_LLAMA_CPP | (_GEMMA3 if kind == "gemma3" else {})
    model = real_model() if kind == "real" else write_model(tmp_path / "model", kind, **changes)
    adapter = add_run(tmp_path, model, strength=0.2 if kind == "real" else 1)
    write_gguf(source_of(model, adapter), tmp_path, str)
    engine = Engine(resolve_model(str(model))[0], str(adapter), 1)
    base, tuned = (
        dict(next(engine.complete([Reply(PROBE, 1, number, likeliest=engine.vocabulary - 1)])).odds.top)
        for number in (0, 1)
    )
    with llama_server(write_base(model, tmp_path / "base.gguf"), "--lora", tmp_path / ADAPTER_FILE) as client:
        answer = client.post(
            "/completion",
            json={
                "prompt": PROBE,
                "n_predict": 1,
                "n_probs": 10,
                "samplers": ["top_k"],
                "top_k": 1,
                "grammar": 'root ::= "a"',
            },
        )
    top = answer.json()["completion_probabilities"][0]["top_logprobs"]
    error, effect = (max(abs(it["logprob"] - ours[it["id"]]) for it in top) for ours in (tuned, base))
    print(f"{kind}: the largest error is {error:.4f}, and the adapter's effect {effect:.2f}")
    assert len(top) == 10 and error < 0.05 and effect > 0.15
