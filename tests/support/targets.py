"""A target whose jobs are a few lines of Python, for testing the launcher's decisions."""

import threading
from pathlib import Path

from sliceyard.launch.targets import State
from sliceyard.specs import storage
from sliceyard.specs.work.jobs import Report

PRODUCTS = {
    "rllib": "junit.xml",
    "data": "pairs/part",
    "train": "adapters/tuned/weights",
    "predict": "predictions.jsonl",
    "conversations": "conversations/part",
    "sft": "adapters/tuned/weights",
    "evaluate": "predictions.jsonl",
}
_CHECKS = {"validJson": 0, "cutOff": 0.25, "meanTokens": 9}
RESULTS = {
    "data": {
        "trainPairs": 3,
        "heldOutPairs": 1,
        "layout": "scripted",
        "dropped": {},
        "truncated": {},
        "dropExamples": [],
    },
    "train": {
        "losses": [0.69, 0.6, 0.5],
        "steps": 3,
        "heldOutAccuracy": 1.0,
        "heldOutPairs": 1,
        "adapter": "scripted",
    },
    "conversations": {
        "trainConversations": 3,
        "heldOutConversations": 1,
        "layout": "scripted",
        "dropped": {},
        "truncated": {},
    },
    "sft": {"losses": [2.0, 1.5], "steps": 2, "heldOutLoss": 1.6, "baseHeldOutLoss": 2.1, "adapter": "scripted"},
    "evaluate": {
        "prompts": 4,
        "unreadable": 0,
        "pairs": 4,
        "longerWins": 0.5,
        "models": {"base": _CHECKS, "tuned": _CHECKS | {"accuracy": 0.75}},
        "samples": [],
        "predictions": "scripted",
    },
    "predict": {"rows": 1, "unreadable": 0, "predictions": "scripted", "samples": []},
}


def finish(task, **result):
    """What a job that succeeds leaves behind."""
    run = Path(task.folder).parents[1]
    kind = "conversations" if run.parent.name == "conversations" else task.stage  # The preparation of `sft`.
    if kind in PRODUCTS:
        storage.write_bytes(run / PRODUCTS[kind], b"0")
    storage.write(
        Path(task.folder) / "report.json", Report(result={**RESULTS.get(kind, {}), "by": task.name, **result})
    )


class ScriptedTarget:
    backend = "cpu"
    serve_address = ("127.0.0.1", 1)
    runs_services_side_by_side = True

    def __init__(self):
        self.states = {}
        self.events = []
        self.scripts = {}
        """Stage -> a function from the task to its state. By default jobs succeed and services serve."""
        self._lock = threading.Lock()

    def start(self, task, stage):
        with self._lock:
            if task not in self.states:
                assert (Path(task.folder) / "job.json").exists()
                self.events.append(f"start {task.stage}")
                self.states[task] = self.scripts.get(task.stage, self._succeed)(task)

    def _succeed(self, task):
        if task.stage == "serve":
            return State("serving")
        finish(task)
        return State("ended")

    def state(self, task):
        return self.states.get(task)

    def live_tasks(self):
        return [task for task, state in self.states.items() if state.phase != "ended"]

    def stop(self, task):
        self.events.append(f"stop {task.stage}")
        self.states[task] = State("ended", "stopped")

    def logs(self, task):
        return "first line\nlast line"

    def endpoint(self, task):
        return task.name

    def publish(self, task):
        self.published = task.name
        return task.name
