"""Evaluation without Ray: the parts are answered in this process."""

import json
import random
from pathlib import Path

import pytest

from sliceyard.specs.errors import WorkError
from sliceyard.specs.work import evaluation
from sliceyard.specs.work.jobs import JUDGE_KEY_ENV, EvaluateJob, Report
from sliceyard.workloads.evaluate import driver
from sliceyard.workloads.evaluate.figures import Figures
from sliceyard.workloads.evaluate.judge import Judge
from sliceyard.workloads.evaluate.rows import read_cases
from sliceyard.workloads.evaluate.statistics import sign_test
from support.judges import judge_at
from support.pairs import assistant, user
from support.training import Listener, predict_job

MODELS = ["base", "tuned"]


def job_of(trained, folder, **settings):
    args = evaluation.EvaluateArgs(**{"batch_size": 1, "max_reply_tokens": 6} | settings)
    return EvaluateJob(**dict(predict_job(trained, folder)) | {"settings": args, "adapter": trained[0].product})


@pytest.fixture
def evaluate(monkeypatch):
    def run(job, most_parts=None):
        def answer(job, parts, count, reporter, replica):
            Report.model_validate_json(replica(job, 8)({"id": parts[:most_parts]})["report"][0]).raise_if_failed()
            if most_parts:
                raise InterruptedError

        monkeypatch.setattr(driver, "answer", answer)
        result = driver.evaluate(job, Listener())
        return result, [json.loads(line) for line in Path(result["predictions"]).read_bytes().splitlines()]

    return run


def row(base, tuned, **more):
    replies = {"base": base, "tuned": tuned}
    lengths = {f"{name}Tokens": len(text) for name, text in replies.items()}
    return {"row": 1, "prompt": [user("?")], "baseFinish": "stop", "tunedFinish": "stop"} | replies | lengths | more


def figures_of(rows, models=MODELS, pattern=None):
    figures = Figures(models, pattern)
    for it in rows:
        figures.add(it)
    return figures.result()


def judged(rows, decide):
    with judge_at(decide) as url:
        Judge(evaluation.Judge(url=url, model="judge")).add_verdicts(rows, MODELS)
    return figures_of(rows)["judge"]["base"]


def test_its_margins_are_those_of_training_and_an_earlier_run_is_scored_on_the_same_pairs(
    evaluate, trained, supervised, tmp_path
):
    job, training = job_of(trained, tmp_path).model_copy(update={"earlier_run": supervised[0].product}), trained[1]
    result, rows = evaluate(job)
    assert 0.1 * sum(it["tunedMargin"] for it in rows) / 5 == pytest.approx(training["heldOutMargin"], abs=1e-3)
    assert (result["models"]["tuned"]["accuracy"], result["pairs"], result["longerWins"]) == (1, 5, 1)
    wrong = sum(it["earlierMargin"] <= 0 for it in rows)
    assert result["signTest"] == {"better": wrong, "worse": 0, "p": sign_test(wrong, 0)}
    assert all({"base", "tuned", "earlier"} <= it.keys() for it in rows)


def test_a_killed_evaluation_resumes_to_the_same_figures(evaluate, trained, tmp_path):
    with pytest.raises(InterruptedError):
        evaluate(job_of(trained, tmp_path), most_parts=1)
    (resumed, rows), (whole, same) = (evaluate(job_of(trained, it)) for it in (tmp_path, tmp_path / "whole"))
    assert (resumed["resumedParts"], resumed["models"], rows) == (1, whole["models"], same)


def test_a_file_may_mix_prompts_expected_replies_and_pairs(trained, tmp_path):
    lines = [
        {"prompt": "a"},
        {"question": "b", "expected": 4},
        {"messages": [user("c"), assistant("d")]},
        {"prompt": "e", "chosen": "f", "rejected": "g"},
        {"prompt": "e", "chosen": "f", "rejected": "h"},
    ]
    (file := tmp_path / "cases.jsonl").write_text("\n".join([*map(json.dumps, lines), "{broken"]))
    *cases, broken = read_cases(job_of(trained, tmp_path, source=str(file)))
    assert [it["prompt"][0]["content"] for it in cases] == [*"abcee"] and broken["where"] == "cases.jsonl, line 6"
    assert [it.get("expected", it.get("chosen")) for it in cases] == [None, "4", "d", "f", "f"]
    assert [bool(it.get("isRepeat")) for it in cases] == [False] * 4 + [True]


def test_each_check_counts_its_share_and_a_row_that_cannot_be_read_fails_them_all():
    rows = [
        row("NaN", "<think>hm</think> 4\n", expected="4"),
        row("{", '{"a": 4}', expected="5", baseFinish="length"),
        row("5", "five", expected="5"),
        {"row": 4, "error": "broken"},
    ]
    models = figures_of(rows, pattern="4")["models"]
    assert models["base"] == {"exactMatch": 0.25, "pattern": 0, "validJson": 0.25, "cutOff": 0.5, "meanTokens": 5 / 3}
    assert [models["tuned"][it] for it in ("exactMatch", "pattern", "validJson", "cutOff")] == [0.25, 0.5, 0.5, 0.25]


@pytest.fixture
def wordy():
    """Rows in which the tuned model's reply is the longer in four of five, and is marked good in half."""
    draw = random.Random(0)
    sizes = [draw.randint(1, 60) * (1 if n % 5 else -1) for n in range(100)]
    return [row("b" * 100, ("good" if n % 2 else "poor").ljust(100 + size, ".")) for n, size in enumerate(sizes)]


def test_a_judge_that_always_takes_the_first_gives_one_half(wordy):
    found = judged(wordy, lambda *_: "Verdict: A")
    assert (found["winRate"], found["lengthControlled"], found["ties"]) == (0.5, 0.5, 100)


def test_a_judge_that_always_takes_the_longer_loses_its_lead(wordy):
    found = judged(wordy, lambda a, b: f"It says more.\n**Verdict: {'A' if len(a) > len(b) else 'B'}**")
    assert found["winRate"] == 0.8 and found["lengthControlled"] == pytest.approx(0.5, abs=0.03)


def test_a_lead_on_merit_stands(wordy):
    found = judged(wordy, lambda a, b: "A" if "good" in a else "B" if "good" in b else "Verdict: tie")
    assert found["winRate"] == 0.75 and found["lengthControlled"] == pytest.approx(0.75, abs=0.03) and found["p"] < 1e-6


@pytest.mark.parametrize("said", ["A reply is hard to choose.", "", 400])
def test_no_verdict_is_counted_and_helps_neither(wordy, said):
    found = judged(wordy[:4], lambda *_: said)
    assert (found["unparsed"], found["winRate"]) == (4, 0.5)


@pytest.mark.parametrize("decide", [lambda *_: "I cannot say.", lambda a, b: "A" if a.startswith("bb") else "B"])
def test_a_model_with_no_verdicts_or_only_losses_misses_the_gate(wordy, decide):
    result = {"models": {}, "judge": {"base": judged(wordy[1:5], decide)}}
    assert [*evaluation.EvaluateArgs(gate={"minWinRate": 0.4}).unmet(result)]


def test_a_list_of_expected_replies_is_not_taken_for_its_first(trained, tmp_path):
    (file := tmp_path / "cases.jsonl").write_text(json.dumps({"prompt": "a", "expected": ["ok", "okay"]}))
    assert "give one expected reply" in next(read_cases(job_of(trained, tmp_path, source=str(file))))["error"]


def test_a_judge_that_refuses_ends_the_stage_before_any_reply_and_its_key_is_not_shown(trained, tmp_path, monkeypatch):
    monkeypatch.setenv(JUDGE_KEY_ENV, "sesame")
    with judge_at(lambda *_: "A", key="other") as url, pytest.raises(WorkError, match=r"401.*judgeApiKey") as refusal:
        driver.evaluate(job_of(trained, tmp_path, judge={"url": url, "model": "judge"}), Listener())
    assert "sesame" not in str(refusal.value) and not (tmp_path / "run").exists()
