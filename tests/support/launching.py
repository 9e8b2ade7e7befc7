"""A launcher on a scripted target, with its runs in a folder."""

from sliceyard.launch import launcher
from sliceyard.launch.inputs import pinned_stages
from sliceyard.specs.work.jobs import Dataset, Model
from support.planning import plan_settings
from support.targets import ScriptedTarget

MODEL = Model(name="a/b", source="a/b", revision="1")
DATASET = Dataset(source="a/c", revision="1", files=("train.jsonl",))


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.target = ScriptedTarget()

    def plan(self, model=MODEL, dataset=DATASET, pool=None, code="1", **workloads):
        workloads = {
            "model": "a/b",
            "data": {"source": "a/c"},
            "train": {},
            "serve": {"yieldToJobs": True},
        } | workloads
        plan = plan_settings(tpuSlices={"main": pool or {"topology": "2x4"}}, workloads=workloads)
        # Nothing is uploaded, so files are where the settings have them.
        local = {"storage": str(self.folder), "code_hash": code, "workloads": plan.stack.settings.workloads}
        deployment = plan.deployment.model_copy(update=local)
        return deployment, pinned_stages(deployment, model, dict.fromkeys(("data", "sft"), dataset), self.target)

    def keys(self, **changes):
        return {stage.name: stage.key for stage in self.plan(**changes)[1]}

    def launch(self, on_progress=lambda *_: None, only=(), redo_before=None, **changes):
        deployment, stages = self.plan(**changes)
        return list(
            launcher.Launcher(deployment, self.target, on_progress, poll_seconds=0.005).run(
                stages, only=only, redo_before=redo_before
            )
        )

    def statuses(self, **changes):
        return [outcome.status for outcome in self.launch(**changes)]
