import json
from typing import get_args

import pytest

from sliceyard.specs.work.tuning import TrainArgs
from sliceyard.workloads.train import batches
from sliceyard.workloads.train.losses import LOSSES, learning_rates
from sliceyard.workloads.train.worker import tune
from support import trl_peer
from support.training import Listener, make_job


def recorded():
    return json.loads(trl_peer.RECORDED.read_text())


def test_each_loss_that_can_be_set_has_a_formula_and_a_recording():
    names, _ = get_args(TrainArgs.model_fields["loss"].annotation)
    assert [*get_args(names)] == [*LOSSES] == [*trl_peer.RECIPES] == [*recorded()][: len(LOSSES)]


def test_dpo_gives_the_losses_recorded_from_trl(trained):
    assert trained[1]["losses"] == pytest.approx(recorded()["dpo"], abs=1e-4)


@pytest.mark.integration
@pytest.mark.parametrize("name", [*LOSSES][1:])
def test_each_other_loss_and_schedule_gives_those_recorded_from_trl(tiny_model, tmp_path, monkeypatch, name):
    """Both replies of each pair begin alike, and a step takes several passes: either could change a mean."""
    monkeypatch.setattr(batches, "_STRETCHES", (1,))
    result = tune(make_job(tiny_model, tmp_path, **trl_peer.RECIPES[name]), Listener())
    assert result["losses"] == pytest.approx(recorded()[name], abs=1e-4)
    assert result["heldOutAccuracy"] == 1


@pytest.mark.slow
def test_the_recording_is_what_trl_computes_today():
    assert trl_peer.record() == {name: pytest.approx(it, abs=1e-5) for name, it in recorded().items()}


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [1, 0.75, 0.5, 0.25]),
        ({"warmupFraction": 0.3}, [0, 0.5, 1, 0.5]),
        ({"warmupFraction": 0.1, "schedule": "cosine"}, [0, 1, 0.75, 0.25]),
        ({"warmupFraction": 0.1}, [1]),  # Or the run would change nothing.
    ],
)
def test_the_learning_rate_rises_from_zero_and_then_falls(settings, rates):
    schedule = learning_rates(TrainArgs.model_validate({"learningRate": 1} | settings), len(rates))
    assert [float(schedule(step)) for step in range(len(rates))] == pytest.approx(rates, abs=1e-6)


def test_a_default_that_is_written_out_is_the_same_run():
    assert TrainArgs(loss="dpo", schedule="linear", warmup_fraction=0) == TrainArgs()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nllWeight": 1}, "has no effect on the loss dpo; set loss to dpoNll"),
        ({"loss": "ipo", "simpoGamma": 0}, "has no effect on the loss ipo; set loss to simpo"),
    ],
)
def test_a_setting_of_another_loss_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        TrainArgs.model_validate(settings)
