"""Earlier runs: listing, fetching, pinning and holding back, and the page that each writes."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from sliceyard.launch.history.charts import line_chart
from sliceyard.launch.targets import State
from sliceyard.specs.errors import InputError
from sliceyard.specs.work.summaries import of_training
from sliceyard.specs.work.traffic import read_served
from support.commands import sliceyard
from support.launching import MODEL
from support.targets import finish

HOSTILE = "</td><script>alert(1)</script><img src=//example.com/x onerror=\"alert('&amp;')\">"


def scoring(rig, stage="train", **result):
    rig.target.scripts[stage] = lambda task: finish(task, **result) or State("ended")


@pytest.fixture
def two_runs(rig):
    """The keys of a good run with predictions, and of a later, worse one."""
    scoring(rig, heldOutAccuracy=0.9)
    rig.launch(predict={})
    scoring(rig, heldOutAccuracy=0.6)
    rig.launch(train={"beta": 0.5}, serve={"yieldToJobs": True, "maxAccuracyDrop": 1})
    rig.target.events.clear()
    return rig.keys()["train"], rig.keys(train={"beta": 0.5})["train"]


def served(rig):
    return read_served(str(rig.folder / "runs/served-dev.json")).traffic


def test_runs_are_listed_oldest_first_with_the_settings_that_differ(rig, two_runs):
    (rig.folder / "runs/train/unfinished/checkpoints").mkdir(parents=True)
    (damaged := rig.folder / "runs/train/damaged").mkdir()
    (damaged / "record.json").write_text("{")
    done = sliceyard("runs", "--dir", rig.folder, "--json")
    runs = json.loads(done.stdout)["runs"]
    assert [(run["run"], run["heldOutAccuracy"], run["settings"]["train.beta"]) for run in runs] == [
        (two_runs[0], 0.9, 0.1),
        (two_runs[1], 0.6, 0.5),
    ]
    assert runs[0]["settings"]["data.source"] == "a/c" and "damaged/record.json is damaged" in done.stderr
    listing = sliceyard("runs", "dev", "--dir", rig.folder).stdout
    assert two_runs[0] in listing and "90.0%" in listing and "train.beta=0.5" in listing and "epochs" not in listing
    comparison = sliceyard("runs", *(key[:6] for key in two_runs), "--dir", rig.folder).stdout
    assert ["train.beta", "*", "0.1", "0.5"] in map(str.split, comparison.splitlines())


def test_a_runs_speed_is_in_its_summary_its_listing_and_its_report(rig):
    scoring(rig, chipTokensPerSecond=12345.6, shareOfPeak=0.412, copies=1, mesh={"fsdp": 8, "tp": 1})
    [result] = (it.result for it in rig.launch() if it.name == "train")
    speed = "12,346 tokens a second on each chip, 41.2% of its peak, with the model split by fsdp 8"
    assert speed in of_training(result)
    shown = " ".join(sliceyard("runs", rig.keys()["train"], "--dir", rig.folder).stdout.split())
    assert "speed 12,346 tokens a second on each CPU host, 41.2% of its peak layout the model split by fsdp 8" in shown
    [page] = (it.read_text() for it in rig.folder.glob("runs/**/report.html"))
    assert "<b>41.2%</b>of its peak" in page and "Layout: the model split by fsdp 8" in page


def test_a_run_is_fetched_from_wherever_its_folder_has_moved(rig, two_runs, tmp_path_factory):
    moved, into = shutil.move(rig.folder / "runs", tmp_path_factory.mktemp("moved")), tmp_path_factory.mktemp("into")
    assert sliceyard("runs", two_runs[0], "--dir", Path(moved).parent, "--fetch", into).returncode == 0
    predictions = f"predictions-{rig.keys(predict={})['predict']}.jsonl"
    assert {path.name for path in into.rglob("*") if path.is_file()} == {"weights", "report.html", predictions}
    sliceyard("runs", "--dir", Path(moved).parent, "--fetch", into)
    assert (into / two_runs[1] / "adapter/weights").exists()
    refused = sliceyard("runs", "abcdef", "--dir", Path(moved).parent)
    assert refused.returncode == 2 and f"the newest are {', '.join(two_runs)}" in refused.stderr


def test_a_pinned_run_is_served_and_nothing_is_trained(rig, two_runs):
    newer = MODEL.model_copy(update={"revision": "2"})
    outcomes = rig.launch(model=newer, train={"beta": 0.9}, serve={"adapter": two_runs[0][:8].upper()})
    assert [(outcome.name, outcome.status) for outcome in outcomes] == [("serve", "done")]
    assert (rig.target.events, served(rig).live.run, served(rig).model.revision) == ([], two_runs[0], MODEL.revision)


def test_pinning_the_run_that_is_served_restarts_nothing(rig, two_runs):
    assert rig.statuses(serve={"adapter": two_runs[1], "minAccuracy": 0.5}) == ["skipped"]


def test_a_pin_that_cannot_be_served_is_refused(rig, two_runs):
    with pytest.raises(InputError, match=r"serve\.adapter: '0123abc' is not a finished run"):
        rig.launch(serve={"adapter": "0123abc"})
    with pytest.raises(InputError, match="that run tuned a/b, not c/d"):
        rig.launch(model=MODEL.model_copy(update={"name": "c/d", "revision": "9"}), serve={"adapter": two_runs[0]})
    shutil.rmtree(rig.folder / "runs/train" / two_runs[0] / "adapters")
    with pytest.raises(InputError, match="has been deleted"):
        rig.launch(serve={"adapter": two_runs[0]})
    assert rig.target.events == []


def test_a_worse_model_is_held_back_and_the_one_before_comes_back(rig):
    serve = {"yieldToJobs": True, "minAccuracy": 0.7}
    scoring(rig, heldOutAccuracy=0.7)
    assert rig.statuses(serve=serve) == ["done"] * 3
    scoring(rig, heldOutAccuracy=0.65)
    *_, held = rig.launch(train={"beta": 0.5}, serve=serve)
    assert held.status == "failed" and "accuracy is 0.650, and serve.minAccuracy is 0.7" in held.result["error"]
    assert rig.keys()["train"] == served(rig).live.run


def test_prediction_runs_again_only_for_another_adapter_or_other_prompts(rig, tmp_path_factory):
    (prompts := tmp_path_factory.mktemp("prompts") / "a.txt").write_text("one\n")
    assert rig.statuses(predict={}) == ["done"] * 4
    assert rig.keys(predict={})["serve"] == rig.keys()["serve"]
    assert rig.keys(predict={})["predict"] != rig.keys(predict={}, train={"beta": 0.5})["predict"]
    own = {"predict": {"source": str(prompts)}}
    assert [rig.statuses(**own)[2] for _ in range(2)] == ["done", "skipped"]
    prompts.write_text("two\n")
    assert rig.statuses(**own)[2] == "done"


def test_training_gets_the_slices_that_the_service_leaves(rig):
    pool, shares = {"topology": "2x4", "minSlices": 3}, []
    for beta in (0.1, 0.2):
        rig.launch(pool=pool, train={"beta": beta}, serve={})
        folder = rig.folder / "runs/train" / rig.keys(train={"beta": beta})["train"]
        given = json.loads((folder / "attempts/1/job.json").read_text())["pool"]
        shares.append((given["minSlices"], given["maxSlices"]))
    assert shares == [(3, 3), (2, 2)]


def test_a_runs_settings_are_flat_and_hold_nothing_that_is_unset(rig):
    rig.launch(data={"source": "a/c", "columns": {"prompt": "question"}})
    [run] = json.loads(sliceyard("runs", "--dir", rig.folder, "--json").stdout)["runs"]
    assert {key: it for key, it in run["settings"].items() if "columns" in key} == {"data.columns.prompt": "question"}
    assert run["servedAs"] == ["tuned"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_shows_the_run_and_keeps_users_text_as_text(rig):
    scoring(rig, "data", dropped={"tied": 7}, dropExamples=[f"d{HOSTILE}"])
    scoring(
        rig,
        heldOutAccuracy=0.875,
        heldOutPairs=8,
        curves={"chosenRewards": [None, 0.1, 0.2], "rejectedRewards": [None, 0, -1]},
    )
    scoring(rig, "predict", samples=[{name: f"{name}{HOSTILE}" for name in ("prompt", "base", "tuned")}])
    _, train, *_ = rig.launch(model=MODEL.model_copy(update={"name": HOSTILE}), predict={})
    page = Page(Path(train.result["report"]).read_text())
    assert {"7 of 8", "held-out accuracy (95% interval 53% to 98%)", "Dropped: tied", "7"} <= set(page.texts)
    assert any("fewer than 30 held-out pairs" in it for it in page.texts) and page.tags.count("polyline") == 3
    assert {f"{start}{HOSTILE}" for start in ("", "d", "prompt", "base", "tuned")} <= set(page.texts)
    assert not {"script", "img", "link"} & set(page.tags) and not {"src", "href", "onerror"} & page.attributes


@pytest.mark.parametrize("series", [[0.5], [0.0] * 9, [1e-9, 2e-9], [-3e5, 7], [0.7 / n for n in range(1, 100_000)]])
def test_any_curve_stays_inside_its_chart_and_small(series):
    chart = line_chart({"loss": series})
    points = [tuple(map(float, point.split(","))) for point in chart.lines["loss"].split()]
    assert len(points) <= 301 and all(0 <= x <= 440 and 0 <= y <= 220 for x, y in points)
