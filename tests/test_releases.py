"""All that a release stored still opens, and an upgrade from it replaces nothing. See support/releases.py."""

import json
import shutil
from pathlib import Path

import pytest

from sliceyard.launch.history.records import record_in
from sliceyard.launch.history.runs import fetch, list_runs
from sliceyard.specs import storage
from sliceyard.specs.deployment import Deployment
from sliceyard.specs.errors import InputError
from sliceyard.specs.work.jobs import Report, TrainJob
from sliceyard.specs.work.kinds import KINDS, OWN
from sliceyard.stacks.stack_file import shipped_stacks
from support import inventory, releases
from support.training import Listener

STACKS = {f"{file.parts[-3]}-{file.stem}": file for file in sorted(releases.FOLDER.glob("*/stacks/*.json"))}
# Stacks that could only fail, and that docs/upgrades.md has their users mend as the shipped one is. What that changes:
MENDED = {"v1-staging": (".deployment.workloads.serve.pool", ".serve.pool.", ".serve.settings.pool", ".serve.output")}
VERSIONS = sorted(folder.name for folder in releases.FOLDER.iterdir())


@pytest.fixture(scope="module", params=STACKS)
def upgraded(request):
    """What a release stored for a stack, and today's plan of the same stack file."""
    file = STACKS[request.param]
    stack = file.parents[1] / "project" / f"Pulumi.{file.stem}.yaml"
    if not MENDED.get(request.param):
        return json.loads(file.read_text()), releases.plan_file(stack), ()
    with pytest.raises(InputError, match="add a single-host pool"):
        releases.plan_file(stack)
    return json.loads(file.read_text()), releases.plan_file(shipped_stacks()[file.stem]), MENDED[request.param]


def lost(stored, now, path=""):
    """List the paths of stored values that are gone or have changed. New keys may have been added."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return [gone for key, value in stored.items() for gone in lost(value, now.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [gone for before, after in zip(stored, now, strict=True) for gone in lost(before, after, path)]
    return [] if stored == now else [path]


def test_that_comparison_sees_a_lost_or_changed_value_and_allows_a_new_one():
    assert lost({"a": {"b": 1, "c": [2], "d": 3}}, {"a": {"c": [4], "d": 3, "e": 5}}) == [".a.b", ".a.c"]


def test_no_resource_is_renamed_or_replaced(upgraded):
    stored, planned, _ = upgraded
    assert list(inventory.breaks(stored["inventory"], planned.resources)) == []


def test_the_stored_deployment_opens_whole(upgraded):
    stored = upgraded[0]["outputs"]["deployment"]
    assert lost(stored, Deployment.model_validate(stored).model_dump(mode="json")) == []


def test_the_outputs_differ_in_the_code_and_the_images_alone(upgraded):
    stored, planned, mended = upgraded
    follow_the_code = (".deployment.codeHash", ".deployment.images.", *mended)
    assert [path for path in lost(stored["outputs"], planned.outputs) if not path.startswith(follow_the_code)] == []


def test_each_stage_keeps_its_key_and_its_job(upgraded):
    stored, planned, mended = upgraded
    deployed = Deployment.model_validate(stored["outputs"]["deployment"])
    for deployment, changed in ((planned.deployment, mended), (deployed, ())):
        jobs = {stage.name: stage.job.model_dump(mode="json") for stage in releases.stages_of(deployment)}
        assert list(jobs) == list(stored["jobs"])
        assert [path for path in lost(stored["jobs"], jobs) if not path.startswith(changed)] == []


@pytest.mark.parametrize("version", VERSIONS)
def test_each_kind_of_job_report_and_record_opens_whole(version):
    runs = sorted((releases.FOLDER / version).glob("rehearsals/*/runs/*/*"))
    assert {KINDS.get(run.parent.name, OWN).name for run in runs} == {
        "data",
        "train",
        "predict",
        "serve",
        "rllib",
        "own",
    }
    for run in runs:
        attempt = run / "attempts/1"
        opened = {
            run / "record.json": record_in(str(run)),
            attempt / "job.json": storage.read(attempt / "job.json", KINDS.get(run.parent.name, OWN).job),
            attempt / "report.json": storage.read(attempt / "report.json", Report),
        }
        for file, value in opened.items():
            assert lost(json.loads(file.read_text()), value.model_dump(mode="json")) == [], file


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_is_listed_and_fetched(version, tmp_path):
    releases.restore(version, "plain", tmp_path)
    [run], damaged = list_runs(str(tmp_path / "plain"))
    adapter, page, predictions = fetch(run, tmp_path / "out")
    assert damaged == [] and run.settings()["train.loraRank"] == 2
    assert {file.name: file.read_bytes() for file in adapter.iterdir()} == {
        file.name: file.read_bytes() for file in Path(run.adapter.folder).iterdir()
    }
    assert run.record.key in page.read_text() and len(predictions.read_text().splitlines()) == 5


@pytest.mark.parametrize("version", VERSIONS)
def test_training_resumes_from_its_checkpoint_and_its_pairs_with_the_same_losses(version, tmp_path):
    from sliceyard.workloads.train.worker import tune

    releases.restore(version, "plain", tmp_path)
    [run], _ = list_runs(str(tmp_path / "plain"))
    shutil.rmtree(Path(run.folder, "checkpoints/10"))
    result = tune(TrainJob.model_validate(run.record.job), Listener())
    assert result["resumedFromStep"] == 5
    assert result["losses"] == pytest.approx(run.record.result["losses"], abs=1e-4)


@pytest.mark.parametrize("version", VERSIONS)
def test_its_adapter_gives_the_replies_that_it_gave(version, tmp_path):
    from sliceyard.specs.work.jobs import PredictJob
    from sliceyard.workloads.predict.replica import Replica

    releases.restore(version, "plain", tmp_path)
    [record] = list_runs(str(tmp_path / "plain"))[0][0].replies("predict")
    stored = [json.loads(line) for line in Path(record.result["predictions"]).read_bytes().splitlines()]
    rows = Replica(PredictJob.model_validate(record.job), 1).answer([{"prompt": row["prompt"]} for row in stored])
    assert [(row["base"], row["tuned"]) for row in rows] == [(row["base"], row["tuned"]) for row in stored]
