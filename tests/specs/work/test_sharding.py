import re

import pytest

from sliceyard.specs.work.architecture import parse_architecture
from sliceyard.specs.work.sharding import GIB, Load, Sharding
from support.abstract_step import LLAMA_8B, QWEN3_4B
from support.planning import plan_settings

SMALL, LARGER = map(parse_architecture, (QWEN3_4B, LLAMA_8B))


@pytest.mark.parametrize(
    ("model", "tokens", "devices", "slices", "gib", "wanted"),
    [
        (SMALL, 1536, 8, 1, 32, (8, 1, 1)),
        (SMALL, 16384, 8, 1, 32, (8, 1, 1)),
        (SMALL, 65536, 8, 1, 32, (2, 1, 4)),
        (SMALL, 65536, 8, 1, 8, (1, 2, 4)),
        (LARGER, 1536, 8, 1, 16, (1, 8, 1)),
        (LARGER, 1536, 6, 1, 16, (3, 2, 1)),
        (SMALL, 1536, 16, 2, 32, (8, 1, 2)),  # Or half of the chips would have no pair.
        (SMALL, 1536, 256, 1, 32, (64, 1, 4)),
        (SMALL._replace(heads=9, kv_heads=3), 1536, 8, 1, 0, (1, 8, 1)),
        (SMALL, 1536, 1, 1, 0, (1, 1, 1)),
    ],
)
def test_a_whole_copy_is_kept_where_it_fits_and_every_chip_has_work(model, tokens, devices, slices, gib, wanted):
    assert Load(model, 16, tokens, 16).choose(devices, gib * GIB, slices) == Sharding(*wanted)


@pytest.mark.parametrize(
    ("tokens", "sharding", "keeps_products", "xla_gib"),
    [(1536, (8, 1, 1), True, 15.53), (16384, (8, 1, 1), False, 21.04), (65536, (1, 2, 4), False, 16.49)],
)
def test_the_estimate_is_within_a_tenth_of_what_the_step_benchmark_recorded(tokens, sharding, keeps_products, xla_gib):
    load = Load(SMALL, 16, tokens, 16).at_its_fastest(Sharding(*sharding), 32 * GIB)
    assert load.keeps_products == keeps_products
    estimate = sum(load.bytes_on_a_device(Sharding(*sharding))) / GIB
    assert estimate == pytest.approx(xla_gib, rel=0.1)


@pytest.mark.parametrize(("tokens", "sharding", "xla_gib"), [(1536, (8, 1, 1), 9.55), (16384, (1, 2, 4), 5.65)])
def test_so_is_the_estimate_where_there_is_no_room_to_keep_products(tokens, sharding, xla_gib):
    estimate = sum(Load(SMALL, 16, tokens, 16).bytes_on_a_device(Sharding(*sharding))) / GIB
    assert estimate == pytest.approx(xla_gib, rel=0.1)


@pytest.mark.parametrize(
    ("topology", "prompt", "words"),
    [("16x16", 512, "a batch of 16 leaves 75% of v6e 16x16 idle"), ("2x4", 50_000, "the model was made for 40,960")],
)
def test_plan_warns_of_idle_chips_and_of_texts_past_the_models_context(topology, prompt, words):
    workloads = {"model": "Qwen/Qwen3-8B", "data": {"source": "a/b", "maxPromptTokens": prompt}, "train": {}}
    plan = plan_settings(tpuSlices={"main": {"topology": topology}}, workloads=workloads)
    assert any(words in it for it in plan.warnings) and str(plan.stack.needs[0]).endswith(("tp 4", "on each"))


def test_a_sweeps_smallest_batch_is_the_one_that_leaves_chips_idle():
    workloads = {"model": "Qwen/Qwen3-8B", "data": {"source": "a/b"}, "train": {"sweep": {"batchSize": [1, 16]}}}
    plan = plan_settings(tpuSlices={"main": {"topology": "2x4"}}, workloads=workloads)
    assert any("a batch of 1 leaves 50% of v6e 2x4 idle" in it for it in plan.warnings)
    assert str(Sharding(2, 1, 4)) == "2 copies of the model, each split by tp 4"


def test_plan_warns_before_the_limit_and_names_the_longest_example_that_fits():
    def planned(example):
        data = {"source": "a/b", "maxPromptTokens": example - 20_000, "maxReplyTokens": 10_000}
        workloads = {"model": "Qwen/Qwen3-4B-Instruct-2507", "data": data, "train": {}}
        plan = plan_settings(tpuSlices={"main": {"topology": "1x1"}}, workloads=workloads)
        return plan.as_json()["fit"], "".join(it for it in plan.warnings if "run out of memory" in it)

    [need], warning = planned(29_000)
    assert need["likelyGib"] < need["roomGib"] == 32 and need["layout"] == {"copies": 1, "fsdp": 1, "tp": 1}
    longest = int(re.search(r"lower data.maxPromptTokens plus twice data.maxReplyTokens to (\d+)$", warning)[1])
    assert not planned(longest)[1] and "may run out" in planned(longest + 512)[1]
    assert "are likely to run out" in planned(60_000)[1]
