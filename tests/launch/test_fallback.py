"""The launcher's way through a stage's offers, on a target whose offers have machines or do not."""

import json
import threading
import time
from pathlib import Path

import pytest

from sliceyard.launch import attempts, launcher, tries
from sliceyard.launch.inputs import pinned_stages
from sliceyard.launch.keeper import Keeper
from sliceyard.launch.services import displaced_note
from sliceyard.launch.targets import NotStarted, State
from sliceyard.specs import storage
from sliceyard.specs.errors import InputError
from sliceyard.specs.work.jobs import TrainJob
from sliceyard.workloads.by_hand import read_job
from support.launching import DATASET, MODEL
from support.planning import plan_settings
from support.targets import ScriptedTarget

STOCKOUT, QUOTA = State("waiting", "sold out", "stockout"), State("waiting", "over quota", "quota")
SILENCE, RUNNING = State("waiting", "no machine yet"), State("running")
POOLS = {
    "tpuSlices": {
        "main": {"topology": "2x4", "capacity": ["spot", "flexStart"]},
        "big": {"topology": "v5p-8", "zone": "us-east5-a"},
    },
    "nodePools": {"gpu": {"machineType": "g4-standard-48", "maxNodes": 3}},
}


class Market(ScriptedTarget):
    """Its `supply` is the state that a task gets on each offer. On any other offer it succeeds."""

    def __init__(self):
        super().__init__()
        self.supply, self.started = {}, []
        self.has_two_launchers = False
        """One of two may start an attempt that the other has just left. Its job then refuses to run."""

    def start(self, task, stage):
        if task in self.states:
            return
        others = [it for it in self.live_tasks() if it.folder.rpartition("/")[0] == task.folder.rpartition("/")[0]]
        writers = [it for it in (*others, task) if not (self.has_two_launchers and attempts.was_left(it))]
        assert len(writers) <= 1, "two attempts at one run"
        offer = stage.offer and stage.offer.name
        self.started += [(stage.name, offer)] if offer else []
        if offer in self.supply:
            self.states[task] = self.supply[offer]
        else:
            super().start(task, stage)

    def stop(self, task):
        self.states.pop(task, None)  # As on Kubernetes, where nothing is left of it.

    def offers(self, stage="train"):
        return [offer for name, offer in self.started if name == stage]

    def set(self, stage, state):
        [task] = [it for it in self.live_tasks() if it.stage == stage]
        self.states[task] = state


class Rig:
    def __init__(self, folder):
        self.folder, self.market, self.quotas, self.said = folder, Market(), {}, []

    def plan(self, pool=("main", "big", "gpu"), pools=POOLS, **workloads):
        workloads = {"model": "a/b", "data": {"source": "a/c"}, "train": {"pool": pool}} | workloads
        plan = plan_settings(**pools, workloads=workloads)
        self.deployment = plan.deployment.model_copy(update={"storage": str(self.folder)})
        self.stages = pinned_stages(self.deployment, MODEL, {"data": DATASET}, self.market)
        return self

    def launch(self, on_progress=lambda progress: None):
        def say(stage, progress):
            self.said.append(progress)
            on_progress(progress)

        def quota_problem(offer, units):
            return self.quotas.get(offer.offer.name)

        return list(launcher.Launcher(self.deployment, self.market, say, 0.002, quota_problem).run(self.stages))

    def tried(self):
        tried = [it.tried for it in self.said if it.tried is not None][-1]
        return [(it.offer, it.outcome) for it in tried]

    def keeper(self, is_launching=lambda: False, announce=lambda message: None):
        return Keeper(self.deployment, self.market, is_launching, announce)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "try_service", lambda *_: {"reply": "hello"})
    return Rig(tmp_path)


def test_a_signal_moves_it_on_at_once_even_to_a_gpu_and_the_key_stays(rig):
    key = rig.plan("main").stages[1].key
    rig.market.supply = {"main": STOCKOUT, "main-flex": QUOTA, "big": STOCKOUT}
    trained = rig.plan().launch()[-1]
    assert (trained.status, trained.pool, rig.stages[1].key) == ("done", "gpu", key)
    assert rig.market.offers() == ["main", "main-flex", "big", "gpu"]
    assert [outcome for _, outcome in rig.tried()] == ["unavailable"] * 3
    jobs = [json.loads(it.read_text()) for it in sorted(rig.folder.glob("runs/train/*/attempts/*/job.json"))]
    assert [(it["pool"]["name"], it["backend"]) for it in jobs[-2:]] == [("big", "cpu"), ("gpu", "gpu")]
    assert len({(it["output"], it["settings"]["batchSize"]) for it in jobs}) == 1
    assert [(it.status, it.pool) for it in rig.launch()] == [("skipped", None), ("skipped", "gpu")]


def test_silence_moves_it_on_after_the_wait(rig):
    rig.market.supply = {"main": SILENCE}
    assert rig.plan(offerWaitMinutes=0.005).launch()[-1].status == "done"
    [left] = [it.tried for it in rig.said if it.tried][-1]
    assert rig.market.offers() == ["main", "main-flex"] and left.waited_seconds >= 0.3


def test_a_head_that_waits_is_no_reason_to_give_up_a_slice(rig):
    rig.market.supply = {"main": State("waiting", "the system pool is full", "elsewhere")}
    failed = rig.plan(offerWaitMinutes=0.001, capacityWaitMinutes=0.005).launch()[-1]
    assert rig.market.offers() == ["main"] and "the system pool is full" in str(failed.error)


def test_an_offer_without_quota_is_never_started(rig):
    rig.quotas = dict.fromkeys(("main", "main-flex"), "the quota allows 0")
    assert rig.plan().launch()[-1].pool == "big"
    assert rig.market.offers() == ["big"] and rig.tried() == [("main", "skipped"), ("main-flex", "skipped")]


def test_with_no_quota_anywhere_it_stops_at_once_and_the_next_launch_looks_again(rig):
    rig.quotas = dict.fromkeys(("main", "main-flex", "big", "gpu"), "the quota allows 0")
    assert str(rig.plan().launch()[-1].error).count("skipped: the quota allows 0") == 4
    rig.quotas = {}
    assert rig.launch()[-1].status == "done" and rig.market.offers() == ["main"]


@pytest.mark.parametrize("pool", ["big", ["main", "big"]])
def test_what_waiting_cannot_cure_stops_it_at_once(rig, pool):
    rig.market.supply = dict.fromkeys(("main", "big"), State("waiting", "the reservation is missing", "incurable"))
    error = str(rig.plan(pool).launch()[-1].error)
    assert "Waiting cannot cure that" in error and "the reservation is missing" in error
    assert len(rig.market.offers()) == 1 and rig.market.live_tasks() == []


def test_when_all_are_sold_out_each_gets_its_wait_and_the_error_lists_them(rig):
    rig.market.supply = dict.fromkeys(("main", "main-flex"), STOCKOUT)
    error = str(rig.plan("main", offerWaitMinutes=0.02, capacityWaitMinutes=0.05).launch()[-1].error)
    assert rig.market.offers() == ["main", "main-flex", "main", "main-flex"] and rig.market.live_tasks() == []
    assert "got no machines in 0.05 minutes" in error
    assert (
        error.count(f"{time.gmtime().tm_year}-") == 4 and error.count("main (flexStart in us-east5-b), left after") == 2
    )
    rig.market.supply = {}
    assert rig.launch()[-1].status == "done" and rig.market.offers()[-1] == "main"


def test_the_last_usable_offer_is_kept_until_the_limit(rig):
    rig.market.supply, rig.quotas = {"main-flex": STOCKOUT}, {"main": "the quota allows 0"}
    rig.plan("main", offerWaitMinutes=0.001, capacityWaitMinutes=0.005).launch()
    assert rig.market.offers() == ["main-flex"]


def test_after_a_preemption_it_starts_from_the_best_offer_and_tries_the_lost_one_last(rig):
    rig.market.supply = {"main": STOCKOUT, "main-flex": RUNNING, "big": STOCKOUT, "gpu": STOCKOUT}

    def preempt(progress):
        if progress.message == "starting" and rig.market.supply.pop("main-flex", None):
            rig.market.set("train", STOCKOUT)

    assert rig.plan(offerWaitMinutes=0.005).launch(preempt)[-1].status == "done"
    assert rig.market.offers() == ["main", "main-flex", "main", "big", "gpu", "main-flex"]
    assert rig.tried()[1] == ("main-flex", "preempted")


class Killed(BaseException):
    pass


def test_a_launcher_killed_at_each_step_is_followed_by_one_that_goes_on(tmp_path, monkeypatch):
    def run(number, last_step):
        """Launch until the given write, start or stop, and then launch again."""
        rig, steps = Rig(tmp_path / str(number)), []
        rig.market.supply, rig.quotas = {"main": STOCKOUT, "big": QUOTA}, {"main-flex": "none"}
        rig.deployment = planned.deployment.model_copy(update={"storage": str(rig.folder)})
        rig.stages = pinned_stages(rig.deployment, MODEL, {"data": DATASET}, rig.market)

        def counted(action):
            def step(*arguments):
                steps.append(action)
                if len(steps) == last_step:
                    raise Killed
                return action(*arguments)

            return step

        with monkeypatch.context() as patch:
            patch.setattr(storage, "write", counted(storage.write))
            patch.setattr("support.targets.storage", type("Direct", (), direct))
            for name in ("start", "stop"):
                patch.setattr(rig.market, name, counted(getattr(rig.market, name)))
            with pytest.raises(Killed) if last_step else pytest.MonkeyPatch.context():
                rig.launch()
        if last_step:
            assert rig.launch()[-1].pool == "gpu"
        assert rig.market.offers() == ["main", "big", "gpu"], f"killed at step {last_step}"
        return len(steps)

    planned, direct = Rig(tmp_path).plan(), {"write": storage.write, "write_bytes": storage.write_bytes}
    count = run(0, None)
    assert count > 15
    for step in range(1, count + 1):
        run(step, step)


def test_a_restarted_launcher_keeps_the_offers_clock(rig):
    rig.market.supply = {"main": SILENCE}

    def kill(progress):
        if progress.message == SILENCE.detail:
            raise Killed

    with pytest.raises(Killed):
        rig.plan(offerWaitMinutes=60).launch(kill)
    task = attempts.task_of(rig.stages[1], 1)
    turn = tries.read_turn(task)
    tries.write_turn(task, turn.model_copy(update={"waiting_since": turn.waiting_since.replace(year=2020)}))
    assert rig.launch()[-1].status == "done" and rig.market.offers() == ["main", "main-flex"]


def test_two_launchers_move_together(rig):
    rig.market.supply = {"main": SILENCE, "main-flex": STOCKOUT, "big": SILENCE}
    lock, start = threading.Lock(), rig.market.start

    def atomic(task, stage):  # As an API server's create is.
        with lock:
            start(task, stage)

    rig.market.start, rig.market.has_two_launchers, ended = atomic, True, []
    rig.market.live_tasks = lambda: [task for task, state in [*rig.market.states.items()] if state.phase != "ended"]
    rig.plan(offerWaitMinutes=0.003)
    threads = [threading.Thread(target=lambda: ended.append(rig.launch()[-1])) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [(it.error, it.pool) for it in ended] == [(None, "gpu")] * 2 and rig.market.live_tasks() == []
    assert rig.market.offers().count("gpu") == 1


def test_an_attempt_that_was_left_refuses_to_run_if_it_starts_late(rig):
    rig.market.supply = {"main": STOCKOUT}
    rig.plan().launch()
    first, second = (attempts.task_of(rig.stages[1], number).folder for number in (1, 2))
    assert read_job(TrainJob, [second])[1].pool.name == "main"
    with pytest.raises(InputError, match="was left for another offer"):
        read_job(TrainJob, [first])


def test_no_attempt_starts_beside_one_that_is_still_stopping(rig):
    task = attempts.task_of(rig.plan("big").stages[1], 1)
    rig.market.states[task] = State("ended", "it was stopped", is_stopping=True)
    rig.launch()
    assert [it.name for it in rig.market.states if it.stage == "train"] == [task.name]


def test_an_attempt_on_an_offer_that_was_taken_off_the_list_is_stopped(rig):
    rig.market.supply = {"main": STOCKOUT, "main-flex": SILENCE}

    def kill(progress):
        if progress.message == SILENCE.detail:
            raise Killed

    with pytest.raises(Killed):
        rig.plan("main").launch(kill)
    rig.market.supply = {}
    assert rig.plan("main", {"tpuSlices": {"main": {"topology": "2x4"}}}).launch()[-1].status == "done"
    assert rig.market.offers() == ["main", "main-flex", "main"]


def test_a_pool_that_cannot_even_queue_the_job_is_left_too(rig):
    start = rig.market.start

    def refuse(task, stage):
        if stage.offer and stage.offer.name == "big":
            time.sleep(0.1)
            raise NotStarted("no nodes", task, "its nodes have not joined")
        start(task, stage)

    rig.market.start = refuse
    assert rig.plan(["big", "gpu"], offerWaitMinutes=0.001).launch()[-1].pool == "gpu"


def serving(rig, pool=("main", "gpu"), **serve):
    return rig.plan(serve={"pool": pool, **serve})


def test_a_service_falls_back_takes_one_node_and_is_left_alone_by_the_next_launch(rig):
    rig.market.supply = dict.fromkeys(("main", "main-flex"), STOCKOUT)
    served = serving(rig).launch()[-1]
    assert (served.status, served.pool, rig.market.offers("serve")) == ("done", "gpu", ["main", "main-flex", "gpu"])
    [(_, running)] = attempts.live_stages(rig.market, "serve")
    assert (running.pool.count, running.job.backend, running.key) == (1, "gpu", rig.stages[-1].key)
    rig.market.supply = {}
    assert rig.launch()[-1].status == "skipped" and len(rig.market.offers("serve")) == 3


def test_a_job_skips_the_pool_that_the_service_holds_on_any_offer(rig):
    rig.market.supply = {"main": STOCKOUT}
    serving(rig).launch()
    rig.market.supply = {}
    outcomes = rig.plan(train={"pool": ["main", "big"], "seed": 1}, serve={"pool": ["main", "gpu"]}).launch()
    assert outcomes[1].pool == "big" and "the service holds every slice" in str(rig.said)


@pytest.mark.parametrize(("yields", "nodes"), [(False, 2), (True, 3)])
def test_training_on_nodes_leaves_the_service_its_one_unless_it_yields(rig, yields, nodes):
    for seed in (0, 1):
        outcomes = rig.plan(train={"pool": "gpu", "seed": seed}, serve={"pool": "gpu", "yieldToJobs": yields}).launch()
    job = json.loads(Path(attempts.task_of(rig.stages[1], 1).folder, "job.json").read_text())
    assert (outcomes[-1].status, job["pool"]["count"]) == ("done", nodes)
    assert any("the model is unavailable" in it.message for it in rig.said) is yields


def test_the_keeper_moves_a_service_that_loses_its_machines_after_the_launch(rig):
    serving(rig).launch()
    keeper = rig.keeper()
    assert keeper.stranded() is None
    rig.market.set("serve", STOCKOUT)
    assert rig.keeper(lambda: True).stranded() is None
    rig.market.supply = {"main-flex": STOCKOUT}
    keeper.restore(keeper.stranded(), 0.002)
    [task] = rig.market.live_tasks()
    assert rig.market.offers("serve") == ["main", "main-flex", "gpu"] and rig.market.published == task.name
    assert keeper.stranded() is None and rig.launch()[-1].status == "skipped"


def test_a_keeper_that_dies_between_two_offers_is_followed_by_one_that_goes_on(rig):
    def kill(message):
        if "now trying" in message:
            raise Killed

    serving(rig).launch()
    rig.market.set("serve", STOCKOUT)
    with pytest.raises(Killed):
        rig.keeper(announce=kill).restore(rig.keeper().stranded(), 0.002)
    assert rig.market.live_tasks() == []
    rig.keeper().restore(rig.keeper().stranded(), 0.002)
    assert rig.market.offers("serve") == ["main", "main-flex"] and rig.market.published.endswith("-2")


def test_the_keeper_does_not_bring_back_a_service_that_the_user_stops_in_a_move(rig):
    def stop(message):
        if "now trying" in message:
            storage.remove(displaced_note(rig.deployment))

    serving(rig).launch()
    rig.market.set("serve", STOCKOUT)
    rig.keeper(announce=stop).restore(rig.keeper().stranded(), 0.002)
    assert rig.market.live_tasks() == [] and rig.keeper().stranded() is None
