"""The launcher's decisions about `sft`, sweeps and `evaluate`, on a scripted target."""

from pathlib import Path

import pytest

from sliceyard.launch.history.runs import list_runs
from sliceyard.launch.targets import State
from sliceyard.specs import storage
from sliceyard.specs.errors import InputError
from sliceyard.specs.work.jobs import DivergedError, Report, TrainJob
from sliceyard.workloads.entry import Reporter
from sliceyard.workloads.train import sweep
from support.planning import plan_settings
from support.targets import RESULTS

SFT = {"source": "a/c"}
BETAS = {"sweep": {"beta": [0.1, 0.2, 0.3]}}


def jobs_of(rig, **workloads):
    return {stage.name: stage.job for stage in rig.plan(**workloads)[1]}


@pytest.fixture
def trials(rig, monkeypatch):
    """Run a sweep's real job, in which a trial's accuracy, or its error, is looked up by its beta."""

    def train(job, _):
        script.ran.append(job.settings.beta)
        if isinstance(outcome := script.outcomes[job.settings.beta], BaseException):
            raise outcome
        storage.write_bytes(Path(job.product.folder, "weights"), b"0")
        return RESULTS["train"] | {"heldOutAccuracy": outcome, "adapter": job.product.folder}

    def script(task):
        job, reporter = storage.read(Path(task.folder, "job.json"), TrainJob), Reporter(task.folder)
        try:
            reporter.write(Report(result=sweep.train_all(job, reporter)))
        except InterruptedError:
            reporter.write(Report(error="killed"))
        return State("ended")

    script.ran, script.outcomes = [], {0.1: 0.6, 0.2: 0.9, 0.3: 0.7, 0.4: 0.5}
    monkeypatch.setattr(sweep, "train", train)
    rig.target.scripts["train"] = script
    return script


def test_dpo_starts_from_the_adapter_of_sft_and_changes_with_it(rig):
    jobs = jobs_of(rig, sft=SFT | {"loraRank": 8})
    assert jobs["train"].start == jobs["sft"].product and jobs["train"].settings.lora_rank == 8
    assert jobs["serve"].adapter.reference == jobs["sft"].product.folder
    keys = [rig.keys(**it) for it in ({}, {"sft": SFT}, {"sft": SFT | {"epochs": 2}})]
    assert [len({it[stage] for it in keys}) for stage in ("data", "train")] == [1, 3]


def test_sft_is_served_with_no_dpo_and_its_data_is_prepared_once(rig):
    alone = {"data": None, "train": None}
    assert rig.statuses(sft=SFT, **alone) == ["done", "done"]
    assert (jobs := jobs_of(rig, sft=SFT, **alone))["serve"].adapter == jobs["sft"].product
    rig.target.events.clear()
    assert rig.statuses(sft=SFT | {"epochs": 2}, **alone) == ["done", "done"]
    assert [it for it in rig.target.events if it.startswith("start")] == ["start sft", "start serve"]


def test_dpo_may_start_from_an_earlier_run_and_takes_its_shape(rig):
    rig.launch(train={"loraRank": 8}, serve=None)
    key = rig.keys(train={"loraRank": 8})["train"]
    job = jobs_of(rig, train={"startFrom": key[:8]})["train"]
    assert (job.start.key, job.settings.lora_rank) == (key, 8)
    with pytest.raises(InputError, match=r"train.loraRank: is 4, but training goes on with the adapter of run"):
        rig.plan(train={"startFrom": key, "loraRank": 4})


def test_a_sweep_is_one_job_of_ordinary_runs_and_the_best_is_served(rig, trials):
    _, train, _ = rig.launch(train=BETAS)
    assert rig.target.events == ["start data", "start train", "start serve"]
    ordinary = [rig.keys(train={"beta": it})["train"] for it in (0.1, 0.2, 0.3)]
    assert [it["run"] for it in train.result["trials"]] == ordinary
    assert {it.record.key for it in list_runs(str(rig.folder))[0]} == {*ordinary}
    assert jobs_of(rig, train=BETAS)["serve"].adapter.key == ordinary[1]
    page = Path(train.result["report"]).read_text()
    assert all(f"beta={it}" in page for it in (0.1, 0.2, 0.3)) and ordinary[1] in train.result["report"]


def test_a_sweep_that_is_killed_or_widened_trains_only_what_is_left(rig, trials):
    trials.outcomes[0.2] = InterruptedError()
    assert rig.statuses(train=BETAS) == ["done", "failed"]
    trials.outcomes[0.2], trials.ran = 0.9, []
    assert rig.statuses(train=BETAS) == ["skipped", "done", "done"] and trials.ran == [0.2, 0.3]
    assert rig.statuses(train=BETAS, serve=None) == ["skipped", "skipped"]
    rig.launch(train={"sweep": {"beta": [0.4, 0.1, 0.2]}})
    assert trials.ran == [0.2, 0.3, 0.4]


def test_a_trial_that_diverges_is_finished_and_the_others_go_on(rig, trials):
    trials.outcomes[0.2] = DivergedError("The loss is nan")
    _, train, _ = rig.launch(train=BETAS)
    assert [it.get("error", it["isBest"]) for it in train.result["trials"]] == [False, "The loss is nan", True]
    assert rig.statuses(train=BETAS, serve=None) == ["skipped", "skipped"]
    assert "Every trial has diverged" in str(rig.launch(train={"sweep": {"beta": [0.2]}})[-1].error)


def test_a_missed_gate_stops_the_launch_and_a_lower_one_needs_no_new_evaluation(rig):
    *_, failed = rig.launch(evaluate={"gate": {"minAccuracy": 0.8, "maxCutOff": 0.5, "minExactMatch": 0}})
    assert failed.name == "evaluate" and "start serve" not in rig.target.events
    assert "minAccuracy is 0.8, and the tuned model has 0.750" in str(failed.error)
    assert "minExactMatch is 0, and too few rows have" in str(failed.error) and "maxCutOff" not in str(failed.error)
    assert rig.statuses(evaluate={"gate": {"minAccuracy": 0.75}}) == ["skipped"] * 3 + ["done"]


def test_the_report_of_sft_keeps_its_evaluation_when_dpo_is_added(rig):
    _, sft, _ = rig.launch(sft=SFT, train=None, evaluate={}, serve=None)
    rig.launch(sft=SFT, serve=None)
    assert "mean tokens" in Path(sft.result["report"]).read_text()


@pytest.mark.parametrize("name", ["sft", "evaluate"])
def test_a_users_job_with_a_new_stages_name_stays_theirs(rig, name):
    jobs = {name: {"entrypoint": "python mine.py", "after": ["train"]}}
    outcomes = {it.name: it.status for it in rig.launch(jobs=jobs)}
    assert outcomes == dict.fromkeys(("data", "train", name, "serve"), "done")
    assert jobs_of(rig, jobs=jobs)["train"] == jobs_of(rig)["train"]
    assert [it.record.stage for it in list_runs(str(rig.folder))[0]] == ["train"]


@pytest.mark.parametrize(
    ("workloads", "words"),
    [
        ({"train": {"sweep": {"seed": [*range(11)], "beta": [1, 2, 3]}}}, "33 trials, and the limit is 32"),
        ({"train": {"sweep": {"beta": [1, 1]}}}, "twice"),
        ({"train": {"sweep": {"simpoGamma": [1]}}}, "has no effect on the loss dpo"),
        ({"sft": SFT, "train": {"sweep": {"loraRank": [4, 8]}}}, "cannot vary"),
        ({"train": {}, "evaluate": {"gate": {"minWinRate": 0.5}}}, "needs evaluate.judge"),
        ({"train": {}, "evaluate": {"pattern": "("}}, "is not a regular expression"),
        ({"train": {}, "evaluate": {"judge": {"url": "https://me:key@a.example", "model": "m"}}}, "judgeApiKey"),
        ({"evaluate": {"against": "abcdef12"}}, "has no tuned model"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_plan(workloads, words):
    with pytest.raises(InputError, match=words):
        plan_settings(tpuSlices={"main": {"topology": "2x4"}}, workloads={"model": "a/b", "data": SFT} | workloads)
