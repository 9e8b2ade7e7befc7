"""Supervised tuning, and DPO from its result."""

import json
import math
import signal

import pytest

from sliceyard.workloads.train import batches
from sliceyard.workloads.train.worker import tune
from support import trl_peer
from support.training import Listener, in_a_process, make_job, make_sft_job, starting_from

RECORDED = json.loads(trl_peer.RECORDED.read_text())


def test_sft_gives_the_losses_recorded_from_trl(supervised):
    _, result = supervised
    assert result["losses"] == pytest.approx(RECORDED["sft"], abs=1e-4)
    assert result["heldOutLoss"] < result["baseHeldOutLoss"] - 0.5


def test_a_model_that_does_not_learn_to_stop_draws_a_warning(supervised):
    """No token of this model was ever trained."""
    _, result = supervised
    assert result["stopProbability"] < 0.05 and "has not learnt to stop" in result["notes"][0]


@pytest.mark.integration
def test_given_time_it_learns_to_stop_and_draws_no_warning(tiny_model, tmp_path):
    result = tune(make_sft_job(tiny_model, tmp_path, epochs=25, checkpoint_every_steps=999), Listener())
    assert result["stopProbability"] > 0.05 and "notes" not in result


def test_dpo_from_an_adapter_takes_it_as_its_reference_as_trl_does(tiny_model, supervised, tmp_path):
    losses = tune(starting_from(make_job(tiny_model, tmp_path), supervised[0]), Listener())["losses"]
    assert losses[0] == pytest.approx(math.log(2), abs=1e-5)
    assert losses == pytest.approx(RECORDED["dpo after sft"], abs=1e-4) != RECORDED["dpo"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sft", "dpo after sft", *[*trl_peer.RECIPES][1:]])
def test_a_killed_run_of_each_kind_resumes_to_the_same_losses(tiny_model, supervised, tmp_path, monkeypatch, name):
    """It goes on in narrower rows, so a step takes more passes."""
    job = (make_sft_job if name == "sft" else make_job)(tiny_model, tmp_path, **trl_peer.RECIPES.get(name, {}))
    job = starting_from(job, supervised[0]) if name == "dpo after sft" else job
    assert in_a_process(job, "6").returncode == -signal.SIGKILL
    monkeypatch.setattr(batches, "_STRETCHES", (1,))
    resumed = tune(job, Listener())
    assert resumed["resumedFromStep"] == 3 and resumed["losses"] == pytest.approx(RECORDED[name], abs=1e-4)
