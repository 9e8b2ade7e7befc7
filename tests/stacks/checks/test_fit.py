import importlib
import json
import os
import subprocess
import sys

import pytest
from huggingface_hub import constants

from sliceyard.specs.errors import InputError
from sliceyard.specs.hardware.quotas import needs_of
from sliceyard.specs.slurm.settings import Nodeset
from sliceyard.specs.work.architecture import SIZE_KEYS, read_architecture
from sliceyard.specs.work.fit import judge
from sliceyard.specs.work.model_table import well_known
from sliceyard.specs.work.workloads import Workloads
from sliceyard.stacks.resolve import resolve
from support.models import write_model
from support.planning import config

LLAMA_70B = "meta-llama/Llama-3.3-70B-Instruct"
CONFIG_70B = dict(zip(SIZE_KEYS, (80, 8192, 28672, 64, 8, 128, 128256, 131072), strict=True)) | {"model_type": "llama"}


def stack(model, pool, stage, parked=False, **args):
    """`pool` is a topology, or the settings of a nodeset."""
    pool = {"diskSizeGb": 1000} | ({"topology": pool} if isinstance(pool, str) else pool)
    pools = {"tpuSlices": {"p": pool}} if "topology" in pool else {"slurm": {"nodesets": {"p": pool}}}
    workloads = {"model": str(model), "data": {"source": "a/b"}, stage: args}
    return resolve(config(**pools, workloads=workloads, parked=parked))


@pytest.mark.parametrize(
    ("model", "pool", "stage", "words"),
    [
        (
            LLAMA_70B,
            "2x2",
            "train",
            "split over 4 chips, it needs at least 35.9 GiB a chip to train, and can have 32.0",
        ),
        (
            LLAMA_70B,
            "2x2",
            "serve",
            "generation v5p and topology 2x2x1 on ct5p-hightpu-4t ($16.80 an hour, in us-east5-a)",
        ),
        ("Qwen/Qwen3-32B", "1x1", "serve", "use a pool with topology 2x2 on ct6e-standard-4t ($10.80 an hour"),
        # A copy that predicts stays on one host, however large the slice.
        (LLAMA_70B, "8x8", "predict", "split over 4 chips"),
        ("Qwen/Qwen3-32B", "1x1", "train", "whole on one chip"),
        ("Qwen/Qwen3-14B", "4x4", "serve", "40 heads over all 16 chips"),
        ("meta-llama/Meta-Llama-3.1-405B-Instruct", "16x16", "predict", "no v6e slice can predict with it"),
        (
            "qwen/qwen3-14b",
            {"machineType": "g2-standard-8"},
            "serve",
            "can have 18.0; use a pool with machineType g4-st",
        ),
        ("meta-llama/Llama-3.1-405B", {"machineType": "g2-standard-8"}, "serve", "choose GPUs with more memory"),
        # 8192 does not divide by 3, so each of the three holds a whole copy.
        (LLAMA_70B, {"machineType": "a2-ultragpu-1g", "nodeCount": 3}, "train", "whole on one chip"),
    ],
)
def test_what_cannot_fit_is_refused_with_what_would(model, pool, stage, words):
    with pytest.raises(InputError) as refusal:
        stack(model, pool, stage)
    [(where, message)] = refusal.value.problems
    assert where == f"sliceyard:workloads.{stage}.pool" and words in message


@pytest.mark.parametrize(
    ("model", "pool", "stage"),
    [
        (LLAMA_70B, "2x4", "train"),
        (LLAMA_70B, "2x4", "serve"),
        ("Qwen/Qwen3-8B", "1x1", "serve"),
        (LLAMA_70B, {"machineType": "a2-ultragpu-1g", "nodeCount": 4}, "train"),
    ],
)
def test_what_just_fits_passes(model, pool, stage):
    fitting = stack(model, pool, stage)
    assert [it for it in fitting.warnings if "a cheaper shape" not in it] == []
    assert [need.stage for need in fitting.needs] == [stage]


def test_settings_count_too():
    with pytest.raises(InputError, match="does not fit"):
        stack("meta-llama/Llama-3.1-8B-Instruct", "1x1", "serve", maxModelTokens=131072)
    with pytest.raises(InputError, match="does not fit"):
        stack("Qwen/Qwen3-32B", "2x4", "train", loraRank=512)
    [warning] = stack("Qwen/Qwen3-8B", "1x1", "predict", batchSize=256).warnings
    assert "are likely to run out of memory" in warning and "lower predict.batchSize" in warning


def test_it_says_when_a_smaller_slice_would_do_for_every_stage_on_it():
    [warning] = stack("Qwen/Qwen3-32B", "4x8", "train").warnings
    assert "tpuSlices.p: a smaller slice would do for train: 2x2 holds the model at 1/8 of the hourly cost" in warning
    assert stack("Qwen/Qwen3-32B", "2x2", "train").warnings == []


def tuning(model, zone, pool, **pools):
    workloads = {"model": model, "data": {"source": "a/b"}, "train": {"pool": pool}}
    return resolve(config(zone=zone, workloads=workloads, **pools))


def test_it_names_the_cheapest_shape_of_any_generation_that_the_region_has():
    main = {"main": {"topology": "2x2"}}
    [warning] = tuning("Qwen/Qwen3-4B", "us-central1-b", "main", tpuSlices=main).warnings
    assert "generation v5e and topology 1x1 on ct5lp-hightpu-1t ($1.20 an hour, in us-central1-a)" in warning
    [warning] = tuning("Qwen/Qwen3-4B", "us-east5-b", "main", tpuSlices=main).warnings
    assert "a smaller slice would do for train: 1x1" in warning


@pytest.mark.parametrize(
    ("machine", "gib"),
    [
        *(("g2-standard-8", 24), ("a2-highgpu-1g", 40), ("a2-ultragpu-1g", 80), ("a3-highgpu-8g", 80)),
        *(("a3-ultragpu-8g", 141), ("a4-highgpu-8g", 180), ("g4-standard-48", 96)),
    ],
)
def test_each_gpu_gets_a_fit_a_price_and_a_quota(machine, gib):
    pool = {"machineType": machine, "capacity": "flexStart"}
    found = tuning("Qwen/Qwen3-4B", "us-central1-b", "gpu", nodePools={"gpu": pool})
    assert found.needs[0].room == 0.75 * gib and found.cost.unpriced == ()
    assert any("NVIDIA" in quota.name for quota in needs_of(found.fleet, ()).at_work)


def test_a_gpu_pool_is_told_of_other_gpus_and_of_slices():
    small = {"gpu": {"machineType": "g2-standard-8"}}
    with pytest.raises(InputError, match=r"machineType g2-standard-48 \(\$4.00 an hour.*, or with generation v5e and"):
        tuning("Qwen/Qwen3-14B", "us-central1-a", "gpu", nodePools=small)
    large = {"gpu": {"machineType": "a3-highgpu-8g"}}
    [warning] = tuning("Qwen/Qwen3-4B", "us-central1-a", "gpu", nodePools=large).warnings
    assert "a cheaper shape would do for train: machineType g2-standard-4 ($0.71 an hour" in warning


def test_a_part_of_a_gpu_has_that_part_of_its_memory():
    facts = {"cpus": {"g4-standard-12": {"count": 12, "memoryMb": 46080}}}
    facts["gpus"] = {"g4-standard-12": {"type": "nvidia-rtx-pro-6000", "count": 1}}
    pools = {"nodePools": {"gpu": {"machineType": "g4-standard-12"}}, "machineConfigs": facts}
    assert tuning("Qwen/Qwen3-4B", "us-east5-b", "gpu", **pools).needs[0].room == 0.75 * 24


def test_every_entry_of_a_list_must_hold_the_model():
    pools = {"tpuSlices": {"main": {"topology": "2x2"}, "small": {"topology": "1x1"}}}
    with pytest.raises(InputError) as refusal:
        tuning("Qwen/Qwen3-32B", "us-east5-b", ["main", "small"], **pools)
    assert [where for where, _ in refusal.value.problems] == ["sliceyard:workloads.train.pool[1]"]


def test_a_smaller_slice_must_also_hold_the_stages_that_fall_back_to_it():
    workloads = {"model": "meta-llama/Llama-3.1-8B-Instruct", "data": {"source": "a/b"}, "train": {"pool": ["a", "b"]}}
    workloads["serve"] = {"pool": ["b", "a"], "maxModelTokens": 131072}
    found = resolve(config(tpuSlices={key: {"topology": "2x4"} for key in "ab"}, workloads=workloads))
    assert [it.split(": ")[2][:3] for it in found.warnings] == ["2x2", "2x2"]


def test_training_that_needs_the_services_node_too_draws_a_warning():
    def warnings(**serve):
        workloads = {"model": "Qwen/Qwen3-32B", "data": {"source": "a/b"}, "train": {"loraRank": 128}, "serve": serve}
        pools = {"gpu": {"machineType": "g4-standard-48", "maxNodes": 2, "diskSizeGb": 200}}
        return " ".join(resolve(config(nodePools=pools, workloads=workloads)).warnings)

    assert "while the service holds a node" in warnings()
    assert "while the service holds a node" not in warnings(yieldToJobs=True)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("Qwen/Qwen3-30B-A3B", "qwen3_moe"),
        ("google/gemma-3n-E4B-it", "gemma3n"),
        ("mistralai/mixtral-8x7b-instruct-v0.1", "mixtral"),
    ],
)
def test_a_well_known_model_of_another_family_is_refused_by_its_name(model, family):
    with pytest.raises(InputError, match=f"workloads.model: the architecture is .{family}.; choose from llama, qwen2"):
        stack(model, "2x2", "train")


def test_a_name_that_only_looks_like_another_familys_is_left_to_the_launcher():
    assert not stack("someone/Qwen2.5-7B-as-llama", "2x2", "train").needs


def test_the_shape_is_read_from_a_folder_or_the_hubs_cache_and_is_otherwise_left_to_the_launcher(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    assert stack("org/big", "1x1", "train").needs == stack("gs://models/big", "1x1", "train").needs == ()
    (folder := tmp_path / "models--org--big/snapshots/abc").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG_70B))
    (tmp_path / "models--org--big/refs").mkdir()
    (tmp_path / "models--org--big/refs/main").write_text("abc")
    for model in ("org/big", folder):
        with pytest.raises(InputError, match="does not fit"):
            stack(model, "1x1", "train")
    assert stack(folder, "1x1", "train", parked=True).needs == ()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "cannot be used"),
        ("[" * 100_000, "cannot be used"),
        (" " * 2**21, "over 1 MiB"),
        (json.dumps(CONFIG_70B | {"num_attention_heads": 0}), "num_attention_heads is 0, and not a size"),
        (json.dumps(CONFIG_70B | {"hidden_size": "8192"}), "hidden_size is '8192'"),
        (json.dumps(CONFIG_70B | {"model_type": "gemma"}), "choose from llama, qwen2"),
        (json.dumps(CONFIG_70B | {"num_attention_heads": 24, "num_key_value_heads": 6}), "6 key-value heads"),
    ],
    ids=range(7),
)
def test_a_config_that_cannot_be_used_gets_its_cause(tmp_path, content, words):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(InputError, match=words):
        stack(tmp_path, "2x2", "serve")


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"Qwen/Qwen3-{size}"
            for size in ("0.6B", "1.7B", "4B", "4B-Instruct-2507", "4B-Thinking-2507", "8B", "14B", "32B")
        ),
        *(f"meta-llama/Llama-{size}" for size in ("3.2-1B", "3.2-3B", "3.1-8B", "3.1-70B", "3.1-405B")),
    ],
)
def test_the_table_agrees_with_tunix(name):
    from tunix.models.llama3 import model as llama3
    from tunix.models.qwen3 import model as qwen3

    ours, key = well_known(name), name.partition("/")[2].lower().replace("llama-", "llama").replace(".", "p")
    theirs = getattr((llama3 if ours.family == "llama" else qwen3).ModelConfig, key.replace("-", "_"))()
    keys = ("num_layers", "vocab_size", "embed_dim", "hidden_dim", "num_heads", "num_kv_heads", "head_dim")
    assert ours[1:8] == tuple(getattr(theirs, key) for key in keys)
    assert ours.tied_embedding == getattr(theirs, "weight_tying" if ours.family == "llama" else "use_tied_embedding")


@pytest.mark.parametrize(
    ("name", "module", "key"),
    [
        *(
            (f"Qwen/Qwen2.5-{it}B-Instruct", "qwen2", f"qwen2p5_{it.replace('.', 'p')}b_instruct")
            for it in ("0.5", "1.5", "3", "7")
        ),
        ("google/gemma-2-2b-it", "gemma", "gemma2_2b_it"),
        *((f"google/gemma-3-{it}-it", "gemma3", f"gemma3_{it}_it") for it in ("270m", "1b", "4b", "12b", "27b")),
    ],
)
def test_the_other_families_layers_agree_with_tunix(name, module, key):
    theirs = getattr(importlib.import_module(f"tunix.models.{module}.model").ModelConfig, key)()
    keys = ("embed_dim", "hidden_dim", "num_heads", "num_kv_heads", "head_dim")
    assert (well_known(name).layers, *well_known(name)[3:8]) == (
        theirs.num_layers,
        *(getattr(theirs, it) for it in keys),
    )


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("Qwen/Qwen2.5-14B", 14.8),
        ("Qwen/Qwen2.5-32B", 32.8),
        ("Qwen/Qwen2.5-72B", 72.7),
        ("mistralai/Mistral-7B-Instruct-v0.3", 7.25),
        ("mistralai/Mistral-Nemo-Instruct-2407", 12.2),
        ("google/gemma-2-9b-it", 9.24),  # Tunix has twice its MLP width, which would make 15.7 billion.
        ("google/gemma-2-27b-it", 27.2),
    ],
)
def test_the_other_sizes_add_up_to_the_published_number_of_parameters(name, billions):
    assert well_known(name).parameters == pytest.approx(billions * 1e9, rel=0.005)


@pytest.mark.parametrize(
    ("model", "stage", "is_warned"),
    [
        ("google/gemma-2-9b-it", "serve", True),
        ("google/gemma-2-9b-it", "train", False),
        ("Qwen/Qwen2.5-7B", "serve", False),
    ],
)
def test_a_family_that_vllm_is_not_known_to_serve_on_tpus_draws_a_warning(model, stage, is_warned):
    assert any("TPU build is not known to serve" in it for it in stack(model, "2x2", stage).warnings) == is_warned


MEASURE = """
import json, pathlib, sys
import jax
from sliceyard.specs.work.sharding import Load
from sliceyard.specs.work.architecture import read_architecture
from sliceyard.workloads.model import decoder, mesh, tensors, weights

folder, found = pathlib.Path(sys.argv[1]), {}
model, dtype = read_architecture(folder / "config.json", ""), mesh.precision("tpu")
def held(tree):
    arrays = {id(it): it for it in jax.tree.leaves(tree)}.values()
    return sum(it.addressable_shards[0].data.nbytes for it in arrays)
for count in (1, 3, 6, 8):
    devices = jax.devices()[:count]
    sharding = Load(model, 4, 1536, 16).choose(count, 18 * 2**30)
    network = weights.load(folder, model, tensors.Lora(4, 8), mesh.make_mesh(sharding, devices), dtype)
    adapter, base = network.updates, (network.outer, network.stacked)
    engine = decoder.Decoder(folder, model, devices, dtype)
    served = held([engine._embedding, engine._head, engine._layers])
    found[count] = {"train": held(base) + 4 * held(adapter), "serve": served}
print(json.dumps(found))
"""


@pytest.mark.slow
def test_the_least_that_a_chip_needs_is_what_jax_puts_on_it(tmp_path):
    folder = write_model(tmp_path / "model", "qwen3-untied", hidden_size=256, intermediate_size=1024)
    env = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=8"}
    measured = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, folder], env=env))
    model = read_architecture(folder / "config.json", "")
    for count, stages in measured.items():
        machine = {"type": "x-y", "cpus": 8, "memory_mb": 8192, "gpus": {"type": "nvidia-l4", "count": int(count)}}
        pools = {"p": Nodeset(name="p", kind="static", node_count=1, machine=machine).as_pool()}
        for stage, args in (("train", {"loraRank": 4}), ("serve", {})):
            [need] = judge(model, Workloads(model="a/b", **{stage: args | {"pool": "p"}}), pools, "us-east5").needs
            assert 0.97 * stages[stage] <= need.least * 2**30 <= stages[stage], (count, stage)
