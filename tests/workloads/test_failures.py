"""Damaged checkpoints and pairs, and which failures of a worker are worth a restart."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
import ray.train

from sliceyard.launch.history.runs import list_runs
from sliceyard.specs.errors import WorkError
from sliceyard.specs.work.jobs import TrainJob
from sliceyard.specs.work.tuning import TrainArgs
from sliceyard.workloads.entry import known_cause
from sliceyard.workloads.splits import read_split
from sliceyard.workloads.train import driver
from sliceyard.workloads.train.checkpoints import newest_checkpoint
from sliceyard.workloads.train.failures import DamagedCheckpointError, as_lasting, is_damage
from sliceyard.workloads.train.worker import tune
from support import releases
from support.training import Listener


@pytest.fixture
def job(tmp_path):
    """A finished run, with checkpoints of steps 5 and 10."""
    releases.restore("v1", "plain", tmp_path)
    return TrainJob.model_validate(list_runs(str(tmp_path / "plain"))[0][0].record.job)


@pytest.mark.parametrize(
    "pattern", ["_CHECKPOINT_METADATA", "model_params/_METADATA", "optimizer_state", "model_params/ocdbt.*/d/*"]
)
def test_a_damaged_checkpoint_is_never_resumed_from(job, pattern):
    for path in Path(job.output, "checkpoints/10").glob(pattern):
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(DamagedCheckpointError):
        tune(job, Listener())


def test_the_driver_sets_damaged_checkpoints_aside_one_by_one_and_says_so(job, monkeypatch):
    def fit(job, *_):
        if newest_checkpoint(job):
            raise DamagedCheckpointError
        return {}

    monkeypatch.setattr(driver, "_fit", fit)
    monkeypatch.setattr(driver, "await_slices", lambda *_: (1, 1))
    first, second = driver.train(job, Listener())["notes"]
    assert "step 10 is damaged" in first and first.endswith("from step 5") and second.endswith("from step 0")
    assert Path(job.output, "damaged-checkpoint-10/model_params/_METADATA").exists()


def test_a_lost_adapter_is_written_again_from_the_last_checkpoint(job):
    file = Path(job.output, "adapters/tuned/adapter_model.safetensors")
    content = file.read_bytes()
    file.write_bytes(b"")
    assert tune(job, Listener())["resumedFromStep"] == 10 and file.read_bytes() == content


@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_damaged_or_missing_pairs_are_named_with_the_remedy(job, kept):
    [file] = Path(job.data).glob("pairs/split=train/*")
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(WorkError, match=f"(is damaged|are missing). Delete {job.data}/pairs and launch again"):
        read_split(job.data, "train", [])


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyError("rope"), "would fail the same way. KeyError: 'rope'"),
        (PermissionError("runs"), "would fail the same way"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory while allocating"), "does not fit the memory"),
        (ValueError("UNKNOWN: Gloo all-reduce failed: Connection closed by peer"), None),
        (ValueError("FAILED_PRECONDITION: the slice is unhealthy"), None),
        (RuntimeError("the coordination service has gone"), None),
        (ConnectionResetError(), None),
        (TimeoutError("barrier"), None),
    ],
)
def test_only_a_failure_that_would_repeat_ends_training_at_once(error, words):
    assert (
        words in str(as_lasting(error, TrainArgs.TO_SHORTEN))
        if words
        else as_lasting(error, TrainArgs.TO_SHORTEN) is None
    )


@pytest.mark.parametrize("error", [ValueError("Distributed system is not available"), DamagedCheckpointError()])
@pytest.mark.parametrize("is_still_joined", [True, False])
def test_what_a_worker_raises_once_ray_has_disconnected_it_is_no_verdict(job, monkeypatch, error, is_still_joined):
    monkeypatch.setattr("jax.distributed.is_initialized", mock.Mock(side_effect=[True, is_still_joined]))
    monkeypatch.setattr("sliceyard.workloads.train.worker.tune", mock.Mock(side_effect=error))
    monkeypatch.setattr(ray.train, "get_context", mock.Mock())
    (outcome := Path(job.output, "outcome.json")).unlink(missing_ok=True)
    with pytest.raises(type(error)):
        driver._worker({"job": job, "reporter": None})
    assert outcome.exists() is is_still_joined


@pytest.mark.parametrize(
    "error", [ValueError("UNAVAILABLE: 503"), ValueError("PERMISSION_DENIED: 403"), TimeoutError()]
)
def test_storage_that_does_not_answer_is_not_damage(error):
    assert not is_damage(error)


def test_a_full_disk_is_found_under_any_wrapper_and_ends_training_at_once(job, monkeypatch):
    failure = ray.train.TrainingFailedError("a worker failed")
    failure.worker_failures = {0: ValueError(f"RESOURCE_EXHAUSTED: Failed writing [{os.strerror(errno.ENOSPC)}]")}

    def fit(*_):
        raise failure

    monkeypatch.setattr(driver, "_fit", fit)
    monkeypatch.setattr(driver, "await_slices", lambda *_: (1, 1))
    with pytest.raises(WorkError, match=f"The disk is full .* writing to {job.output}"):
        driver.train(job, Listener())
    assert known_cause(ValueError("something else"), job.output) is None
