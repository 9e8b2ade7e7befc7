"""A kind of stage is its settings, its job and its row. The launcher, the targets and the cost need no edit."""

import pytest

from sliceyard.launch import attempts
from sliceyard.launch.kube.manifests import manifest
from sliceyard.launch.launcher import Launcher
from sliceyard.launch.stages import plan_stages
from sliceyard.specs.base import Spec
from sliceyard.specs.work.jobs import Backend, JobPool, ModelJob
from sliceyard.specs.work.kinds import KINDS, OWN, TRAIN, claim_for_model
from sliceyard.specs.work.own_work import JobArgs
from sliceyard.specs.work.stages import Recipe, StageKind
from sliceyard.specs.work.workloads import Workloads
from support.launching import DATASET, MODEL


class ScoreArgs(Spec):
    pool: str = "main"
    samples: int = 10


class ScoreJob(ModelJob):
    settings: ScoreArgs
    pool: JobPool
    backend: Backend
    adapter_folder: str


class WithScore(Workloads):
    score: ScoreArgs | None = None


def recipe(launch, args):
    return Recipe(launch.keys[TRAIN.name], [], {"adapter_folder": launch.adapter.folder})


SCORE = StageKind("score", ScoreJob, recipe, follows=("train",), claim=claim_for_model)


@pytest.fixture
def planned(rig, monkeypatch):
    deployment, _ = rig.plan()
    monkeypatch.setitem(KINDS, "score", SCORE)

    def plan(**more):
        changed = deployment.model_copy(update={"workloads": WithScore(**dict(deployment.workloads) | more)})
        return changed, plan_stages(changed, MODEL, {"data": DATASET}, "tpu", rig.target.serve_address)

    return plan


def test_it_runs_in_its_place_is_skipped_once_finished_and_changes_no_other_key(rig, planned):
    def launch(**more):
        deployment, stages = planned(**more)
        return {it.name: it.status for it in Launcher(deployment, rig.target, lambda *_: None, 0.005).run(stages)}

    assert [*launch()] == ["data", "train", "serve"]
    assert launch(score={}) == {"data": "skipped", "train": "skipped", "score": "done", "serve": "done"}
    assert launch(score={})["score"] == "skipped" and launch(score={"samples": 5})["score"] == "done"


def test_it_gets_its_command_and_its_workers(planned):
    deployment, stages = planned(score={})
    spec = manifest(deployment, stages[2], attempts.task_of(stages[2], 1), "owner")["spec"]
    assert spec["entrypoint"].startswith("python -m sliceyard.workloads.score ")
    assert [group["groupName"] for group in spec["rayClusterSpec"]["workerGroupSpecs"]] == ["tpu"]


def test_what_it_requires_is_asked_for_and_runs_even_with_a_pinned_adapter(monkeypatch):
    monkeypatch.setitem(KINDS, "score", SCORE._replace(requires=lambda args: ("data",)))
    assert [*WithScore(model="a/b", score={}).problems()] == [("data", "must run, since `score` reads its result")]
    pinned = WithScore(model="a/b", data={"source": "a/c"}, score={}, serve={"adapter": "abcdef"})
    assert pinned.stages == ["data", "score", "serve"]


def test_a_users_job_of_that_name_stays_theirs(planned):
    jobs = {"score": JobArgs(entrypoint="true", pool="system")}
    assert [stage.kind for stage in planned(jobs=jobs)[1] if stage.name == "score"] == [OWN]
    [problem] = WithScore(model="a/b", score={}, jobs=jobs).problems()
    assert problem == ("jobs.score", "has the name of the stack's `score` stage; rename it")
