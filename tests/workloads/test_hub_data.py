"""In the cloud the data job fetches a Hub dataset itself. A rehearsal hands it a file, so it does not cover this."""

import json
import os
import subprocess
import sys

from support.hub import hub
from support.training import PAIRS
from support.workbooks import workbook

# In a process of its own, since the Hub's client reads its address when it is imported.
READ = """
from sliceyard.launch.inputs import resolve_dataset
from sliceyard.specs.work.jobs import DataJob, Model
from sliceyard.specs.work.settings import DataArgs
from sliceyard.workloads.data.content import PAIRS
from sliceyard.workloads.data.shards import read_files

settings = DataArgs(source="org/pairs")
model = Model(name="unused", source="unused", revision="0")
job = DataJob(model=model, output="unused", settings=settings, dataset=resolve_dataset(settings))
print(*job.dataset.notes)
for table in read_files(range(len(job.dataset.files)), job, PAIRS):
    print(*table["json"].to_pylist(), sep="\\n")
"""


def test_every_file_of_the_training_split_is_read_from_the_hub(tmp_path):
    lines = [json.dumps(pair._asdict()) for pair in PAIRS]
    (tmp_path / "dataset").mkdir()
    for name, part in (("train-0", lines[:5]), ("train-1", lines[5:9]), ("test-0", lines[10:])):
        (tmp_path / "dataset" / f"{name}.jsonl").write_text("\n".join(part))
    rows = [[*PAIRS[9]._fields], [json.dumps(PAIRS[9].prompt), *PAIRS[9][1:]]]
    (tmp_path / "dataset" / "train-2.xlsx").write_bytes(workbook(Pairs=rows))
    second = tmp_path / "dataset" / "train-1.jsonl"
    second.write_text(second.read_text().replace('"chosen"', '"up"'))
    described = {"mine": {"file_name": second.name, "columns": {"chosen": "up"}}}
    (tmp_path / "dataset" / "dataset_info.json").write_text(json.dumps(described))
    with hub({"datasets/org/pairs": tmp_path / "dataset"}) as endpoint:
        env = os.environ | {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "cache")}
        printed = subprocess.check_output([sys.executable, "-c", READ], env=env, text=True, cwd=tmp_path)
    notes, *read = printed.splitlines()
    assert read == lines[:10] and "left out test-0.jsonl (a test or validation split)" in notes
