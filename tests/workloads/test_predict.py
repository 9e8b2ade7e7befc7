"""Prediction without Ray: the parts are answered in this process. test_spot.py has Ray Data hand them out."""

import json
from pathlib import Path

import pytest

from sliceyard.specs.errors import InputError, WorkError
from sliceyard.specs.work.jobs import Report
from sliceyard.workloads.model.engine import Reply
from sliceyard.workloads.predict import driver
from sliceyard.workloads.predict.parts import read_input
from sliceyard.workloads.predict.replica import Replica, standing_alone
from support.training import Listener, predict_job


@pytest.fixture
def predict(engine, monkeypatch):
    def run(job, most_parts=None):
        def answer(job, parts, *_):
            replica = Replica(job, 8)
            replica.engine = engine
            run.answered += parts[:most_parts]
            replica({"id": parts[:most_parts]})
            if most_parts:
                raise InterruptedError

        monkeypatch.setattr(driver, "answer", answer)
        result = driver.predict(job, Listener())
        return result, [json.loads(line) for line in Path(result["predictions"]).read_bytes().splitlines()]

    run.answered = []
    return run


def prompts(folder, count):
    (folder / "prompts.txt").write_text("".join(f"Say {n % 7}\n" for n in range(count)))
    return str(folder / "prompts.txt")


@pytest.mark.parametrize("count", [1, 7, 8, 9, 17])
def test_every_row_comes_out_once_and_in_order_even_if_it_repeats_another(predict, trained, tmp_path, count):
    result, rows = predict(predict_job(trained, tmp_path, source=prompts(tmp_path, count)))
    assert [(row["row"], row["prompt"][0]["content"]) for row in rows] == [
        (n + 1, f"Say {n % 7}") for n in range(count)
    ]
    assert (result["rows"], result["tokens"]) == (count, sum(row["baseTokens"] + row["tunedTokens"] for row in rows))
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["predictions.jsonl"]


def test_the_held_out_prompts_get_both_models_replies(predict, engine, trained, tmp_path):
    result, rows = predict(predict_job(trained, tmp_path))
    assert len(rows) == 5 and any(row["base"] != row["tuned"] for row in rows) and "chosen" in rows[0]
    [alone] = engine.complete([Reply(engine.chat.encode([engine.chat.render(rows[0]["prompt"])])[0], 6, True)])
    assert result["samples"][0]["tuned"] == rows[0]["tuned"] == engine.chat.decode(alone.tokens)


def test_a_second_try_answers_only_what_is_left(predict, trained, tmp_path):
    job = predict_job(trained, tmp_path, source=prompts(tmp_path, 20))
    with pytest.raises(InterruptedError):
        predict(job, most_parts=2)
    assert not (tmp_path / "run/predictions.jsonl").exists()
    result, rows = predict(job)
    assert (predict.answered, result["resumedParts"]) == ([0, 1, 2], 2)
    assert rows == predict(job.model_copy(update={"output": str(tmp_path / "whole")}))[1]


@pytest.mark.parametrize("lost", [1, 40, None], ids=["its last new line", "half a row", "a whole row"])
def test_a_part_that_is_not_whole_is_answered_again(predict, trained, tmp_path, lost):
    job = predict_job(trained, tmp_path, source=prompts(tmp_path, 9))
    with pytest.raises(InterruptedError):
        predict(job, most_parts=1)
    [part] = tmp_path.glob("run/checkpoints/output-*")
    part.write_bytes(part.read_bytes()[:-lost] if lost else part.read_bytes().partition(b"\n")[2])
    result, rows = predict(job)
    assert result["resumedParts"] == 0 and [row["row"] for row in rows] == [*range(1, 10)]


def test_what_the_reader_decided_is_in_the_result(predict, trained, tmp_path):
    (tmp_path / "a.csv").write_text("prompt,topic\nWhy?,sky\n")
    result, _ = predict(predict_job(trained, tmp_path, source=str(tmp_path / "a.csv")))
    assert result["notes"] == ["a.csv: columns that are not read: ['topic']"]


def test_a_row_that_cannot_be_answered_keeps_its_place_and_a_long_prompt_its_tail(predict, trained, tmp_path):
    texts = ["REFUSE", "x" * 99 + "the same long ending\u2028", "y" * 50 + "the same long ending\u2028"]
    (tmp_path / "a.jsonl").write_text("\n".join([*(json.dumps({"prompt": text}) for text in texts), "{broken"]))
    result, rows = predict(predict_job(trained, tmp_path, source=str(tmp_path / "a.jsonl"), max_prompt_tokens=32))
    assert (result["rows"], result["unreadable"]) == (4, 2)
    assert "not that" in rows[0]["error"] and rows[3]["where"] == "a.jsonl, line 4" and "JSON" in rows[3]["error"]
    assert rows[1]["promptCut"] and rows[1]["base"] == rows[2]["base"]


@pytest.mark.parametrize("content", ["", '{"colour": "red", "size": 3}\n'])
def test_a_file_without_prompts_is_refused_before_any_chip_is_asked_for(predict, trained, tmp_path, content):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(InputError, match=r"a\.jsonl"):
        predict(predict_job(trained, tmp_path, source=str(tmp_path / "a.jsonl")))
    assert predict.answered == [] and not (tmp_path / "run/predictions.jsonl").exists()


def test_it_never_predicts_on_a_cpu_by_accident(trained, tmp_path):
    job = predict_job(trained, tmp_path).model_copy(update={"backend": "gpu"})
    replica = Replica(job, 1)
    replica._parts.cut(read_input(job))
    with pytest.raises(WorkError, match="JAX sees 1 cpu devices, and not 1 on gpu"):
        Report.model_validate_json(replica({"id": [0]})["report"][0]).raise_if_failed()


def test_on_a_tpu_a_small_model_has_a_copy_on_each_chip_that_waits_for_no_other(trained, tmp_path, monkeypatch):
    assert driver.chips_per_replica(predict_job(trained, tmp_path).model_copy(update={"backend": "tpu"})) == 1
    monkeypatch.setenv("TPU_VISIBLE_CHIPS", "3")
    alone = {"TPU_WORKER_ID": "0", "TPU_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_ADDRESSES": "localhost:8479"}
    assert standing_alone(1, dimensions=2).items() >= (alone | {"TPU_TOPOLOGY": "1x1"}).items()
    whole_host = standing_alone(4, dimensions=3)
    assert (whole_host["TPU_TOPOLOGY"], whole_host["TPU_CHIPS_PER_HOST_BOUNDS"]) == ("2x2x1", "2,2,1")
