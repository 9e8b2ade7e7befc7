import itertools
import json
import math
import shutil
import signal
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import ray.train
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from sliceyard.components import TpuV6eSliceArgs
from sliceyard.specs.errors import WorkError
from sliceyard.specs.hardware.chips import DEFAULT_TPU
from sliceyard.specs.hardware.tpu import TpuSliceArgs
from sliceyard.specs.work.architecture import parse_architecture
from sliceyard.specs.work.jobs import Adapter
from sliceyard.specs.work.sharding import Load, Sharding
from sliceyard.workloads.splits import read_split
from sliceyard.workloads.train import driver, speed, trainer
from sliceyard.workloads.train.batches import Packer, training_order
from sliceyard.workloads.train.devices import device_of
from sliceyard.workloads.train.driver import scaling_config
from sliceyard.workloads.train.examples import TOKEN_COLUMNS, Batch, PairLayout
from sliceyard.workloads.train.tracking import tracking
from sliceyard.workloads.train.worker import tune
from support import networks
from support.abstract_step import QWEN3_4B
from support.models import write_model
from support.training import Listener, in_a_process, make_job


def test_the_loss_starts_at_ln_2_and_the_preference_is_learnt(trained):
    _, result = trained
    assert result["losses"][0] == pytest.approx(math.log(2), abs=1e-5)
    assert len(result["losses"]) == 8 and result["losses"][-1] < 0.2
    assert (result["heldOutAccuracy"], result["heldOutPairs"]) == (1.0, 5)


def test_the_served_adapter_is_scored_on_the_new_runs_pairs_whatever_its_rank(tiny_model, trained, tmp_path):
    job, served = make_job(tiny_model, tmp_path), trained[1]
    settings = job.settings.model_copy(update={"lora_rank": 2, "max_steps": 1, "learning_rate": 1e-12})
    result = tune(
        job.model_copy(update={"settings": settings, "rival": Adapter(folder=served["adapter"], rank=4)}), Listener()
    )
    assert result["rivalAccuracy"] == {"tuned": served["heldOutAccuracy"]} != {"tuned": result["heldOutAccuracy"]}


def test_the_exported_adapter_gives_the_reported_margin_when_each_reply_is_scored_alone(tiny_model, trained):
    """This checks the export, the padding, and running both replies in one row."""
    job, result = trained
    tuned, base = networks.load(tiny_model, result["adapter"]), networks.load(tiny_model)

    def reward(prompt, reply):
        tokens = (prompt + reply + [0] * 64)[:64]
        gain = log_softmax(networks.logits(tuned, tokens), -1) - log_softmax(networks.logits(base, tokens), -1)
        return 0.1 * sum(gain[len(prompt) - 1 + index, token] for index, token in enumerate(reply))

    margins = [
        reward(row["prompt_ids"], row["chosen_ids"]) - reward(row["prompt_ids"], row["rejected_ids"])
        for row in read_split(job.data, "held_out", TOKEN_COLUMNS).to_pylist()
    ]
    assert np.mean(margins) == pytest.approx(result["heldOutMargin"], abs=1e-3)


@pytest.mark.integration
def test_a_run_killed_in_a_checkpoint_resumes_from_the_one_before_and_compiles_no_step(
    tiny_model, trained, tmp_path, monkeypatch
):
    """That one is as the first release wrote them, with the losses alone. Activations are recomputed, as when large."""
    job, checkpoints = make_job(tiny_model, tmp_path), tmp_path / "run/checkpoints"
    assert in_a_process(job, "6").returncode == -signal.SIGKILL
    assert sorted(path.name[:7] for path in checkpoints.iterdir()) == ["3", "6.orbax"]
    shutil.copytree(tmp_path / "run", tmp_path / "again")
    restarted = json.loads(in_a_process(job.model_copy(update={"output": str(tmp_path / "again")})).stdout)
    assert not {"jit_step", "jit_score"} & {*restarted["compiled"]} and not (tmp_path / "again/compiled").exists()
    assert restarted["losses"] == pytest.approx(trained[1]["losses"], abs=1e-4)

    metadata = json.loads((file := checkpoints / "3/_CHECKPOINT_METADATA").read_text())
    file.write_text(json.dumps(metadata | {"custom_metadata": {"losses": metadata["custom_metadata"]["losses"]}}))
    names = json.loads((checkpoints / "3/model_params/_METADATA").read_text())["tree_metadata"]
    assert "('network', 'layers', '0', 'layer', 'attn', 'q_proj', 'w_lora_a', 'value')" in names

    monkeypatch.setattr(Load, "at_its_fastest", lambda load, *_: load)
    resumed = tune(job, Listener())
    assert resumed["resumedFromStep"] == 3
    assert resumed["losses"] == pytest.approx(trained[1]["losses"], abs=1e-4)
    assert resumed["curves"]["accuracies"] == [None] * 3 + trained[1]["curves"]["accuracies"][3:]
    assert sorted(path.name for path in checkpoints.iterdir()) == ["6", "8"]


def on_a_mesh(family, *sharding, marks=pytest.mark.slow):
    return pytest.param(family, Sharding(*sharding), marks=marks, id=f"{family}-{sharding}")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("family", "sharding"),
    [
        on_a_mesh("qwen2", 2, 2, 2, marks=()),
        on_a_mesh("qwen3", 8, 1, 1),
        on_a_mesh("qwen3", 1, 2, 4),
        on_a_mesh("gemma2", 1, 2, 4),
    ],
)
def test_each_sharding_gives_the_losses_of_one_device(tmp_path, family, sharding):
    model = write_model(tmp_path / "model", family)
    alone = tune(make_job(model, tmp_path / "alone"), Listener())
    result = json.loads(in_a_process(make_job(model, tmp_path), sharding=sharding).stdout)
    assert Sharding(result["copies"], **result["mesh"]) == sharding and "jit_step" in result["compiled"]
    assert result["losses"] == pytest.approx(alone["losses"], abs=1e-4)
    assert result["heldOutMargin"] == pytest.approx(alone["heldOutMargin"], abs=1e-3)


@pytest.mark.integration
def test_in_bfloat16_the_losses_stay_close(tiny_model, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("sliceyard.workloads.train.worker.precision", lambda _: ml_dtypes.bfloat16)
    losses = tune(make_job(tiny_model, tmp_path), Listener())["losses"]
    assert 1e-5 < np.abs(np.subtract(losses, trained[1]["losses"])).max() < 0.03


def test_later_steps_are_handed_out_while_a_report_is_still_being_written(tiny_model, tmp_path, monkeypatch):
    packed, pack, waits = threading.Semaphore(0), Packer.__call__, []
    monkeypatch.setattr(Packer, "__call__", lambda *given: packed.release() or pack(*given))

    class Slow:
        def progress(self, message, step=None, **figures):
            waits.extend(packed.acquire(timeout=60) for _ in range(3 * (step == 1)))

    result = tune(make_job(tiny_model, tmp_path, max_steps=3), Slow())
    assert waits == [True] * 3 and result["chipTokensPerSecond"] > 0 and "shareOfPeak" not in result


def test_speed_counts_the_work_that_is_needed_against_the_chips_peak(monkeypatch):
    model = parse_architecture(QWEN3_4B)
    rows = Batch(None, np.arange(1024), np.repeat([0, -1], [1000, 24]), None, None, None, np.repeat([0, -1], [1000, 9]))
    work = speed.work_of(rows, model, with_reference=True)
    assert work == (1000, pytest.approx(6 * model.parameters * 1000 + 4 * 4 * 36 * 4096 * 500_500))
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=iter([0, 0.5]).__next__))
    meter = speed.Speedometer(chips=4, peak_tflops=DEFAULT_TPU.peak_tflops)
    assert meter.add(work) == {}
    wanted = {"chip_tokens_per_second": 500, "share_of_peak": pytest.approx(work.flops / 2 / 918e12)}
    assert meter.add(work) == meter.medians() == wanted


def test_each_half_of_a_tpu7x_has_half_of_its_memory_and_shares_its_peak():
    pool = TpuSliceArgs(generation="tpu7x", topology="2x2x1").describe("main")
    device = device_of(pool, "tpu")
    assert (device.room / 2**30, device.per_chip, device.peak_tflops) == (96, 2, 2307)
    assert device_of(pool, "cpu").peak_tflops is None


def packer_on_a_tpu():
    device = device_of(TpuSliceArgs(topology="2x4").describe("main"), "tpu")
    return Packer(PairLayout(), 16, 8, 512, compile_cost=device.tokens_in_a_compilation(parse_architecture(QWEN3_4B)))


def test_one_long_pair_widens_only_its_own_step():
    lengths = [*np.random.default_rng(0).integers(50, 160, 3999), 5000]
    table = pa.table({name: [[1 + at] * it for it in lengths] for at, name in enumerate(TOKEN_COLUMNS)})
    order = list(itertools.islice(training_order(4000, 16, 0), 250))
    pack = packer_on_a_tpu().fit([PairLayout().sizes(table)], order, 250)
    widths = [pack(table, rows).tokens.shape[2] for rows in order]
    assert len(pack.shapes) <= 3 and not any(it % 512 for it in widths) and sorted(widths)[-2:] <= [1024, 15360]


@pytest.mark.parametrize(("steps", "count"), [(10, 1), (5000, 3)])
def test_a_width_is_added_only_where_it_saves_more_than_compiling_it_takes(steps, count):
    lengths = np.random.default_rng(0).lognormal(6.5, 0.8, 4000).astype(int) + 2
    pack = packer_on_a_tpu()
    assert len(pack.fit([np.stack([lengths, lengths // 2], 1)], training_order(4000, 16, 0), steps).shapes) == count


def test_the_reference_is_scored_once_and_a_key_turns_on_weights_and_biases(tiny_model, trained, tmp_path, monkeypatch):
    from wandb.proto.wandb_internal_pb2 import Record

    key, scored, score = "0123456789" * 4, [], trainer.score
    offline = {"MODE": "offline", "ERROR_REPORTING": "false", "X_DISABLE_STATS": "true", "X_DISABLE_META": "true"}
    folders = dict.fromkeys(("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"), str(tmp_path))
    for name, value in (offline | folders | {"API_KEY": key}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.setattr(trainer, "score", lambda *arguments: scored.append(1) or score(*arguments))
    result = tune(make_job(tiny_model, tmp_path), Listener())
    assert len(scored) == 4 + 2 * 2  # The first epoch's steps, and both models on two held-out batches.

    # A header, then records, each after a checksum, its length and its kind.
    content, records = next(tmp_path.glob("wandb/offline-*/*.wandb")).read_bytes()[7:], []
    while content:
        length = int.from_bytes(content[4:6], "little")
        records.append(Record.FromString(content[7 : 7 + length]))
        content = content[7 + length :]
    items = [item for record in records for item in record.history.item]
    assert [json.loads(item.value_json) for item in items if item.nested_key == ["loss"]] == result["losses"]
    assert not any(key in str(record) for record in records)


def test_trouble_with_weights_and_biases_ends_no_run_and_shows_no_key(trained, monkeypatch, capsys):
    def refuse(**_):
        raise RuntimeError("the key sesame is wrong")

    monkeypatch.setenv("WANDB_API_KEY", "sesame")
    monkeypatch.setattr("wandb.init", refuse)
    with tracking(trained[0], True) as tracker:
        tracker.log(1, {"losses": 0.5})
    assert capsys.readouterr().out == "Weights & Biases failed, and training goes on: the key [secret] is wrong\n"


def test_it_gives_up_only_when_failures_bring_no_checkpoint(trained, tmp_path, monkeypatch):
    tries = []

    def fail(job, *_):
        tries.append(1)
        (tmp_path / "checkpoints" / str(min(len(tries), 9))).mkdir(parents=True, exist_ok=True)
        raise ray.train.TrainingFailedError("a long account\nthe host has gone")

    monkeypatch.setattr(driver, "_fit", fail)
    monkeypatch.setattr(driver, "await_slices", lambda *_: (1, 1))
    monkeypatch.setattr(driver, "_SETTLE_SECONDS", 0)
    with pytest.raises(WorkError, match="failed 6 times without getting past step 9: the host has gone"):
        driver.train(trained[0].model_copy(update={"output": str(tmp_path)}), Listener())
    assert len(tries) == 14


def test_it_never_trains_apart_from_the_other_workers(trained):
    with pytest.raises(WorkError, match="joined 1 of the 4 workers"):
        tune(trained[0], Listener(), workers=4)


def test_it_never_trains_on_a_cpu_by_accident(trained):
    with pytest.raises(WorkError, match="JAX sees 1 cpu devices, but pool main has 8 devices on tpu"):
        tune(trained[0].model_copy(update={"backend": "tpu"}), Listener())


@pytest.mark.parametrize(
    ("topology", "machine"), [(t, m) for t, machines in DEFAULT_TPU.topologies.items() for m in machines]
)
def test_ray_accepts_one_worker_for_each_host(topology, machine):
    pool = TpuV6eSliceArgs(topology=topology, machine_type=machine).describe("main")
    scaling = scaling_config(pool)
    assert scaling.num_workers == pool.shape.hosts
    assert scaling.total_resources["TPU"] == pool.shape.chips


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 9))
def test_each_epoch_sees_every_pair_once(pairs, batch_size, seed):
    rows = np.concatenate(list(itertools.islice(training_order(pairs, batch_size, seed), 2 * pairs)))
    assert sorted(rows[:pairs]) == sorted(rows[pairs : 2 * pairs]) == list(range(pairs))


_TOKENS = st.lists(st.integers(1, 3), min_size=1, max_size=40)


@given(st.lists(st.tuples(_TOKENS, _TOKENS, _TOKENS), min_size=1, max_size=12), st.integers(1, 5), st.booleans())
def test_packing_keeps_each_reply_after_its_own_prompt_and_nothing_else(pairs, rows, is_whole):
    table = pa.table(dict(zip(TOKEN_COLUMNS, map(list, zip(*pairs, strict=True)), strict=True)))
    order = np.arange(len(pairs))
    batch = Packer(layout := PairLayout(is_whole), len(pairs), rows).fit([layout.sizes(table)], [order], 1)(
        table, order
    )
    for index, (prompt, *replies) in enumerate(pairs):
        for part, reply in enumerate(replies, 1):
            row, number, slots = np.nonzero(batch.sums == 2 * index + part - 1)
            own = Batch(*(array[row[0], number[0]] for array in batch))
            seen = np.flatnonzero((own.examples == index) & np.isin(own.parts, [0, part]))
            assert own.tokens[seen].tolist() == prompt + reply[:-1]
            assert own.positions[seen].tolist() == list(range(len(seen)))
            assert own.sources[slots].tolist() == seen[-len(slots) :].tolist()
            assert own.targets[slots].tolist() == (reply if is_whole else reply[-len(slots) :])
            assert batch.examples[0, number[0], 0] >= 0  # Or its pass would not run.
