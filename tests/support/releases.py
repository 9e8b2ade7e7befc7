"""What each release stored, as the fixtures in tests/released/VERSION. Recorded files never change.

To record a release, copy the last one's `project` folder, extend its stacks, and run this with the `rllib` extra:

PYTHONPATH=tests .venv/bin/python -m support.releases v2
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from sliceyard.launch.stages import plan_stages
from sliceyard.rehearsal.random_model import TEMPLATE, write_random_model
from sliceyard.specs.work.jobs import Dataset, Model
from sliceyard.specs.work.settings import PredictArgs, SourceArgs
from sliceyard.stacks.plan import plan
from sliceyard.stacks.resolve import resolve
from sliceyard.stacks.stack_file import read_stack, shipped_stacks
from support.commands import ROOT, sliceyard
from support.inventory import inventory
from support.models import HYBRID_TEMPLATE

FOLDER = ROOT / "tests/released"
# The chat template of the tiny model that each recorded rehearsal tuned.
TEMPLATES = {"plain": TEMPLATE, "hybrid": HYBRID_TEMPLATE}
# Stands for the folder that the rehearsals ran in.
_HOME = "/recorded"
_NOT_KEPT = ("*.log", "*.targets.json", ".lock", "ray-train", "code")


def plan_file(file):
    return plan(resolve(read_stack(file), offline=True))


def stages_of(deployment):
    """Return the stages for fixed inputs. A service's key covers the code and the images, so those are fixed too."""
    if not (workloads := deployment.workloads):
        return []
    model = workloads.model and Model(name=workloads.model, source=workloads.model, revision="model-1")
    sources = workloads.having(SourceArgs).items()
    datasets = {name: Dataset(source=it.source, revision="data-1", files=("train.jsonl",)) for name, it in sources}
    prompts = {it.source: "prompts-1" for it in workloads.having(PredictArgs).values()}
    fixed = deployment.model_copy(update={"code_hash": "code-1", "images": {}})
    return plan_stages(fixed, model, datasets, "tpu", ("0.0.0.0", 8000), prompts=prompts)


def restore(version, name, home):
    """Copy a recorded rehearsal, its project and its model into `home`, and return the arguments that repeat it."""
    shutil.copytree(FOLDER / version / "rehearsals" / name, home / name)
    _replace_in(home / name, _HOME, str(home))
    return _set_up(version, name, home)


def _set_up(version, name, home):
    shutil.copytree(FOLDER / version / "project", home / "project", dirs_exist_ok=True)
    if name not in TEMPLATES:
        return [name, "--dir", home / name]
    model = write_random_model(home / f"{name}-model", template=TEMPLATES[name])
    stack, pairs = home / "project/Pulumi.tiny.yaml", home / "project/pairs.jsonl"
    return [stack, "--model", model, "--data", pairs, "--dir", home / name]


def _replace_in(folder, old, new):
    for file in (*folder.rglob("*.json"), *folder.rglob("*.html"), *folder.rglob("*.txt")):
        file.write_text(file.read_text().replace(old, new))


def _record_stacks(version):
    project, stacks = FOLDER / version / "project", FOLDER / version / "stacks"
    stacks.mkdir()
    for file in shipped_stacks().values():
        shutil.copy(file, project)
    for file in sorted(set(project.glob("Pulumi.*.yaml")) - {project / "Pulumi.tiny.yaml"}):
        planned = plan_file(file)
        stored = {
            "inventory": inventory(planned.resources),
            "outputs": {name: it for name, it in planned.outputs.items() if name != "kubeconfig"},
            "jobs": {stage.name: stage.job.model_dump(mode="json") for stage in stages_of(planned.deployment)},
        }
        sections = (
            f" {json.dumps(name)}: {{" + ",".join(f"\n  {json.dumps(k)}: {json.dumps(v)}" for k, v in it.items()) + "}"
            for name, it in stored.items()
        )
        (stacks / f"{planned.stack.site.stack}.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


def _record_rehearsal(version, name):
    with tempfile.TemporaryDirectory() as home:
        done = sliceyard("rehearse", *_set_up(version, name, Path(home)), cwd=home)
        assert done.returncode == 0, done.stderr
        kept = FOLDER / version / "rehearsals" / name
        shutil.copytree(Path(home, name), kept, ignore=shutil.ignore_patterns(*_NOT_KEPT))
        _replace_in(kept, home, _HOME)


if __name__ == "__main__":
    _record_stacks(sys.argv[1])
    for rehearsal in (*TEMPLATES, "rllib"):
        _record_rehearsal(sys.argv[1], rehearsal)
