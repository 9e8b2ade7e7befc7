"""Real Ray jobs, through the command line."""

import contextlib
import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import httpx
import openai
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sliceyard.cli import rehearse as command
from sliceyard.cli.plan import plan_stack
from sliceyard.components import TpuV6eSliceArgs
from sliceyard.rehearsal import preflight, scale
from sliceyard.rehearsal.cluster import local_cluster
from sliceyard.rehearsal.scale import DEFAULT_DATA
from sliceyard.specs.errors import WorkError
from sliceyard.specs.work.architecture import read_architecture
from support import prometheus
from support.commands import SLICEYARD, is_alive, sliceyard
from support.hub import hub
from support.judges import judge_at
from support.planning import Planned, plan_settings
from support.processes import until
from support.training import PAIRS


def stages(output):
    return {stage["name"]: stage for stage in json.loads(output)["stages"]}


def write_ultrafeedback(folder):
    def row(pair):
        chosen, rejected = ([*pair.prompt, {"role": "assistant", "content": reply}] for reply in pair[1:])
        prompt = pair.prompt[0]["content"]
        return {
            "prompt": prompt,
            "chosen": chosen,
            "rejected": rejected,
            "score_chosen": 9.0,
            "score_rejected": 1.0,
        }

    rows = [row(pair) for pair in PAIRS]
    rows += [rows[0] | {"score_rejected": 9.0}, row(PAIRS[1]._replace(rejected="long " * 30))]
    (folder / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "data/train_prefs-00000-of-00001.parquet")
    (folder / "data/train_sft-00000-of-00001.parquet").write_text("never read")
    return folder


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A folder with an awkward name, the planned monitoring, and what asks a Prometheus that watches the folder."""
    root = tmp_path_factory.mktemp("rehearsal")
    (folder := root / "it's $HOME; a folder").mkdir()
    planned = Planned(plan_settings(monitoring={"alerts": {"latencySeconds": 0.0001}}))
    with contextlib.ExitStack() as stack:
        scraping = prometheus.scraping(folder / "ray.targets.json", planned, root)
        yield folder, planned, stack.enter_context(scraping) if shutil.which("prometheus") else None


@pytest.fixture(scope="module")
def first_run(tiny_model, watched):
    """A model and a dataset from the Hub, into an empty cache."""
    folder, root = watched[0], watched[0].parent
    dataset = write_ultrafeedback(root / "dataset")
    env = {"HF_HOME": str(root / "cache")}
    with hub({"org/tiny": tiny_model, "datasets/org/pairs": dataset}) as endpoint:
        env["HF_ENDPOINT"] = endpoint
        done = sliceyard("rehearse", "--model", "org/tiny", "--data", "org/pairs", "--dir", folder, "--json", env=env)
    assert done.returncode == 0, done.stderr
    return done, folder, env


def test_data_is_prepared_and_accounted_for(first_run):
    data = stages(first_run[0].stdout)["data"]["result"]
    assert (data["layout"], data["pairs"], data["dropped"]) == ("ultrafeedback", 22, {"tied": 1})
    assert data["truncated"] == {"prompt": 0, "chosen": 0, "rejected": 1}
    [folder] = first_run[1].glob("runs/data/*/pairs")
    prompts = {
        split: [
            str(json.loads(pair)["prompt"]) for pair in pq.read_table(folder / f"split={split}")["pair"].to_pylist()
        ]
        for split in ("train", "held_out")
    }
    assert (len(prompts["train"]), len(prompts["held_out"])) == (data["trainPairs"], data["heldOutPairs"])
    assert not set(prompts["train"]) & set(prompts["held_out"])
    assert set(map(str, data["samplePrompts"])) <= set(prompts["held_out"])


def test_the_model_is_tuned_and_the_tuned_model_answers(first_run):
    done = stages(first_run[0].stdout)
    train, serve = done["train"]["result"], done["serve"]["result"]
    assert [stage["status"] for stage in done.values()] == ["done"] * 4
    assert train["losses"][0] == pytest.approx(math.log(2), abs=1e-4) and train["losses"][-1] < 0.65
    assert train["heldOutAccuracy"] > 0.5
    assert {path.name for path in Path(train["adapter"]).iterdir()} == {
        "adapter_config.json",
        "adapter_model.safetensors",
    }
    assert serve["model"] == "org/tiny:tuned" and serve["reply"] == serve["samples"][0]["tuned"]
    assert any(sample["base"] != sample["tuned"] for sample in serve["samples"])


def test_the_held_out_prompts_are_predicted_and_the_run_has_a_page(first_run):
    done = stages(first_run[0].stdout)
    data, train, predict = (done[name]["result"] for name in ("data", "train", "predict"))
    rows = [json.loads(line) for line in Path(predict["predictions"]).read_bytes().splitlines()]
    assert len(rows) == data["heldOutPairs"] and any(row["base"] != row["tuned"] for row in rows)
    assert rows[0]["prompt"][0]["content"] in Path(train["report"]).read_text()
    [run] = json.loads(sliceyard("runs", "--dir", first_run[1], "--json").stdout)["runs"]
    assert (run["adapter"], run["heldOutAccuracy"]) == (train["adapter"], train["heldOutAccuracy"])


def start(*arguments, env=None):
    command = [SLICEYARD, "rehearse", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, env=os.environ | (env or {}), start_new_session=True, **pipes)


def keep_busy_until_scraped(url, ask):
    def is_scraped():
        body = {"model": "org/tiny", "prompt": "a", "max_tokens": 1}
        httpx.post(f"{url}/completions", json=body, timeout=120, trust_env=False).raise_for_status()
        time.sleep(1)
        return ask('ALERTS{alertname="ServingSlow"}')

    until(is_scraped, 180)


@pytest.fixture(scope="module")
def second_run(first_run, watched):
    _, folder, env = first_run  # The Hub is gone, and another Ray is named in the environment.
    env = env | {"RAY_ADDRESS": "http://127.0.0.1:1", "RAY_API_SERVER_ADDRESS": "http://127.0.0.1:1"}
    with start("--model", "org/tiny", "--data", "org/pairs", "--dir", folder, "--json", "--keep", env=env) as run:
        try:
            again = stages(run.stdout.readline() or pytest.fail(run.stderr.read()))
            url = again["serve"]["result"]["url"]
            models = openai.OpenAI(base_url=url, api_key="none").models.list().data
            refused = sliceyard("rehearse", "--dir", folder)
            if ask := watched[2]:
                keep_busy_until_scraped(url, ask)
            started = run.children(recursive=True)
        finally:
            os.killpg(run.pid, signal.SIGINT)
        assert run.wait(60) == 0
    return again, models, refused, started


@pytest.mark.integration
def test_a_second_run_is_offline_skips_what_is_finished_and_serves_until_ctrl_c(first_run, second_run):
    again, models, refused, started = second_run
    assert [stage["status"] for stage in again.values()] == ["skipped"] * 3 + ["done"]
    assert again["serve"]["result"]["reply"] == stages(first_run[0].stdout)["serve"]["result"]["reply"]
    assert len(models) == 2
    assert refused.returncode == 1 and "Another rehearsal is using" in refused.stderr
    assert len(started) > 10 and not any(map(is_alive, started))


@pytest.mark.integration
def test_prometheus_has_scraped_what_the_dashboard_and_the_rules_ask_of_ray(first_run, second_run, watched):
    """The rest comes from Kubernetes, accelerators and vLLM, which a rehearsal lacks."""
    prometheus.program("prometheus")
    _, planned, ask = watched
    queries = [
        query
        for query in prometheus.queries(planned)
        if all(re.match("ray_(?!vllm_)", name) for name in prometheus.metrics_in(query))
    ]
    queries = [query for query in queries if "share_of_peak" not in query]  # A CPU has no peak.
    assert len(queries) == 12 and [query for query in queries if not ask(query)] == []
    assert {labels["ray_io_cluster"] for query in queries for labels, _ in ask(query)} == {"rehearsal"}

    train = stages(first_run[0].stdout)["train"]["result"]
    [(_, steps)], [(_, losses)] = (ask(f"max(ray_sliceyard_train_{name})") for name in ("step", "loss"))
    assert (steps[-1], losses[-1]) == (train["steps"], pytest.approx(train["losses"][-1]))
    assert ask("ray_sliceyard_serve_available")[-1][1][-1] == 1
    assert ask("ray_serve_application_status")[-1][1].count(6) > 1
    # No request is as quick as the limit that was set, and nothing else is wrong.
    [(alert, _)] = ask("ALERTS")
    assert (alert["alertname"], alert["namespace"], alert["application"]) == ("ServingSlow", "ray", "sliceyard")


@pytest.mark.integration
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_an_interrupted_rehearsal_leaves_no_process(tiny_model, tmp_path, how):
    with start("--model", tiny_model, "--dir", tmp_path) as run:
        # Ctrl-C comes during a job, and the kill while Ray is still starting.
        next(line for line in run.stdout if ("reading" if how == signal.SIGINT else "starting Ray") in line)
        while len(started := run.children(recursive=True)) < 4:
            time.sleep(0.1)
        scratch = Path(run.children()[0].cwd())
        os.killpg(run.pid, how)
        assert run.wait(60) == (130 if how == signal.SIGINT else -how)
        assert "Traceback" not in run.stderr.read()
    deadline = time.time() + (0 if how == signal.SIGINT else 60)
    while (any(map(is_alive, started)) or scratch.exists()) and time.time() < deadline:
        time.sleep(0.2)
    assert not any(map(is_alive, started)) and not scratch.exists()


@pytest.mark.integration
def test_emulated_hosts_look_like_the_pools_and_another_ray_is_undisturbed(tmp_path):
    pool = TpuV6eSliceArgs(topology="2x4", machine_type="ct6e-standard-4t").describe("main")
    with local_cluster([pool], tmp_path / "a.log", {}) as target:
        with local_cluster([], tmp_path / "b.log", {}) as other:
            assert other.live_tasks() == []
        nodes = target._client._do_request("GET", "/api/v0/nodes?detail=1").json()["data"]["result"]["result"]
    hosts = [node for node in nodes if "TPU" in node["resources_total"]]
    assert {node["state"] for node in nodes} == {"ALIVE"}
    assert sorted(host["labels"]["ray.io/tpu-worker-id"] for host in hosts) == ["0", "1"]
    for host in hosts:
        labels = host["labels"]
        assert (host["resources_total"]["TPU"], labels["ray.io/tpu-topology"]) == (4, "2x4")
        assert (labels["ray.io/accelerator-type"], labels["ray.io/tpu-pod-type"]) == ("TPU-V6E", "v6e-8")


@pytest.mark.integration
def test_bad_input_is_refused_before_ray_starts(tiny_model, tmp_path):
    (tmp_path / "pairs.jsonl").write_text('{"prompt": "a", "completion": "b", "label": true}\n')
    with hub({"org/gated": tiny_model}, gated={"org/gated"}) as endpoint:
        for arguments, words in [
            (["--model", "org/missing"], "is not on the Hugging Face Hub"),
            (["--model", "org/gated"], "is gated"),
            (["--model", tiny_model, "--data", "absent.jsonl"], "does not exist"),
            (["--model", tiny_model, "--data", "pairs.jsonl"], "line 1: is unpaired"),
        ]:
            env = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "cache")}
            done = sliceyard("rehearse", *arguments, cwd=tmp_path, env=env)
            assert done.returncode == 2 and words in done.stderr, done.stderr
            assert "starting Ray" not in done.stdout


def test_set_reaches_the_rehearsal_and_names_its_model_and_data(tiny_model, tmp_path, monkeypatch):
    def stop(deployment, *_, model, sources, without):
        raise StopIteration(deployment.workloads.train.beta, model, sources.get("data"))

    monkeypatch.setattr(command, "rehearse", stop)
    assignments = ["train.beta=0.3", f"model={tiny_model}", f"data.source={DEFAULT_DATA}"]
    for given, wanted in (
        (assignments[:1], (0.3, None, None)),
        (assignments, (0.3, str(tiny_model), str(DEFAULT_DATA))),
    ):
        with pytest.raises(StopIteration) as stopped:
            command.run("dev", None, None, tmp_path, False, True, (), given)
        assert stopped.value.args == wanted


def test_memory_and_disk_are_checked(tiny_model, tmp_path):
    huge = read_architecture(tiny_model / "config.json", "")._replace(layers=10**8)
    with pytest.raises(WorkError, match="choose a smaller --model"):
        preflight.check_memory(huge, "huge")
    with pytest.raises(WorkError, match="GB of disk"):
        preflight.check_disk(tmp_path / "not" / "yet", download=10**18)


@pytest.mark.parametrize(
    ("stack", "gigabytes", "cores", "is_random", "pools"),
    [
        ("dev", 8, 2, False, {"main": (1, "2x4")}),
        ("staging", 64, 16, False, {"main": (2, "4x4"), "serving": (1, "1x1")}),
        ("staging", 64, 2, True, {"main": (2, "4x4"), "serving": (1, "1x1")}),
        ("staging", 16, 16, True, {"main": (2, "4x4"), "serving": (1, "1x1")}),
        ("staging", 8, 16, True, {"main": (1, "4x4"), "serving": (1, "1x1")}),
        ("staging", 5, 16, True, {"main": (1, "2x2"), "serving": (1, "1x1")}),
        ("prod", 16, 2, True, {"training": (1, "4x4"), "serving": (1, "2x4")}),
    ],
)
def test_a_rehearsal_gives_up_the_real_model_before_the_topology(
    tiny_model, tmp_path, monkeypatch, stack, gigabytes, cores, is_random, pools
):
    monkeypatch.setattr(scale, "memory_available", lambda: gigabytes * 1e9)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    deployment, architecture = plan_stack(stack).deployment, read_architecture(tiny_model / "config.json", "")
    scaled, notes = scale.scale_down(deployment, architecture.parameters, "a/b", {"data": "a/c"})
    assert scale.needs_random_model(deployment) == is_random
    assert {name: (pool.max_slices, pool.shape.topology) for name, pool in scaled.pools.items()} == pools
    assert any(note.startswith("pool ") for note in notes) == (scaled.pools != deployment.pools)


def test_a_rehearsal_names_each_number_of_the_stack_that_it_replaces():
    changes = ["data.heldOutFraction=0.5", "train.batchSize=2", "train.maxSteps=70"]
    _, notes = scale.scale_down(plan_stack("dev", changes).deployment, 1000, "a/b", {"data": "a/c"})
    assert "data.heldOutFraction is 0.25, not 0.5" in notes[-1] and "train.maxSteps is 10, not 70" in notes[-1]
    assert "batchSize" not in notes[-1]


@pytest.mark.slow
def test_staging_runs_on_two_emulated_slices(tmp_path):
    done = sliceyard("rehearse", "staging", "--dir", tmp_path, "--json", timeout=1800)
    assert done.returncode == 0, done.stderr
    assert [stage["status"] for stage in stages(done.stdout).values()] == ["done"] * 4
    train = stages(done.stdout)["train"]["result"]
    assert (train["slices"], train["workers"]) == (2, 8) and train["losses"][-1] < train["losses"][0]
    assert ("a tiny random model stands in" in done.stderr) == (tmp_path / "tiny-random-model").exists()


@pytest.mark.slow
def test_two_hosts_give_the_losses_of_one(tiny_model, tmp_path):
    losses = []
    for machine in ("ct6e-standard-8t", "ct6e-standard-4t"):
        stack = tmp_path / f"{machine}.yaml"
        workloads = {"model": "a/b", "data": {"source": "a/b"}, "train": {}}
        stack.write_text(
            json.dumps(
                {
                    "config": {
                        "tpuSlices": {"main": {"topology": "2x4", "machineType": machine}},
                        "workloads": workloads,
                    }
                }
            )
        )
        done = sliceyard("rehearse", stack, "--model", tiny_model, "--dir", tmp_path / machine, "--json")
        assert done.returncode == 0, done.stderr
        result = stages(done.stdout)["train"]["result"]
        losses.append(result["losses"])
    assert (result["copies"], result["mesh"]) == (2, {"fsdp": 1, "tp": 1})
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


@pytest.mark.slow
def test_the_recipe_goes_from_conversations_through_a_sweep_and_a_judge_to_a_served_and_exported_model(tmp_path):
    with judge_at(lambda a, b: "A" if a.startswith("In short") else "B", key="sesame") as url:
        changes = ("pattern=^In short", "gate.minPattern=0.9", f"judge.url={url}", "judge.model=judge")
        flags = ["--dir", tmp_path, "--json", *(f"--set=evaluate.{it}" for it in changes)]
        done = sliceyard("rehearse", "recipe", *flags, env={"SLICEYARD_JUDGE_API_KEY": "sesame"}, timeout=1800)
    assert done.returncode == 0, done.stderr
    found = {name: stage["result"] for name, stage in stages(done.stdout).items()}
    assert [*found] == ["data", "sft", "train", "evaluate", "serve"]
    assert found["sft"]["heldOutLoss"] < found["sft"]["baseHeldOutLoss"] / 2
    assert found["train"]["losses"][0] == pytest.approx(math.log(2), abs=1e-4) and len(found["train"]["trials"]) == 2
    assert found["evaluate"]["models"]["base"]["pattern"] == 0 and found["evaluate"]["judge"]["base"]["winRate"] > 0.9
    assert all(sample["tuned"].startswith("In short") for sample in found["serve"]["samples"])
    [best] = (it["run"] for it in found["train"]["trials"] if it["isBest"])
    exported = sliceyard("export", best, "--dir", tmp_path, "--to", tmp_path / "merged", "--json")
    assert json.loads(exported.stdout)["marginKept"] == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_the_real_model_learns_a_preference_that_shows_in_its_replies(tmp_path):
    done = sliceyard("rehearse", "--dir", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    train, serve = (stages(done.stdout)[name]["result"] for name in ("train", "serve"))
    assert train["losses"][0] == pytest.approx(math.log(2), abs=1e-4) and train["losses"][-1] < 0.4
    assert train["heldOutAccuracy"] > 0.75
    opening = os.path.commonprefix([json.loads(line)["chosen"] for line in DEFAULT_DATA.read_text().splitlines()])
    assert all(sample["tuned"].startswith(opening.strip()) for sample in serve["samples"])
    assert not any(sample["base"].startswith(opening.strip()) for sample in serve["samples"])
