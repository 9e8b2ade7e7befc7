"""Wall time and peak memory of the default rehearsal, beside the first release's.

Memory is the proportional set size of all of its processes together, sampled every two seconds (Linux).
The model must be cached already, or its download is counted. torch is hidden from both, as `make rehearse` does not
install it: transformers would import it, in each process that loads a tokenizer.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from first_release import RELEASE, released_code


def memory(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(title: str, folder: str, *code: str) -> float:
    Path(folder, "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    command = [str(Path(sys.executable).with_name("sliceyard")), "rehearse", "--dir", f"{folder}/runs", "--json"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([folder, *code])}
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as output:
        run = subprocess.Popen(command, stdout=output, cwd=folder, env=env)
        while run.poll() is None:
            peak = max(peak, memory(psutil.Process(run.pid)))
            time.sleep(2)
        output.seek(0)
        stages = json.load(output)["stages"]
    parts = ", ".join(f"{stage['name']} {stage['status']} in {stage['seconds']:.0f} s" for stage in stages)
    print(f"{title}: {(seconds := time.monotonic() - started):.0f} s, {peak / 1e9:.2f} GB: {parts}", flush=True)
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs, released_code() as code:
        print(f"ours takes {measure('ours', ours) / measure(RELEASE, theirs, code):.2f}x the time")
