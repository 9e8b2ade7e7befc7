"""Wall time and peak memory of the default rehearsal, and of a second one in the same folder.

Memory is the proportional set size of all of its processes together, sampled every two seconds (Linux).
The model must be cached already, or its download is counted.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def memory(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(folder: str) -> None:
    command = [str(Path(sys.executable).with_name("sliceyard")), "rehearse", "--dir", folder, "--json"]
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as output:
        run = subprocess.Popen(command, stdout=output)
        while run.poll() is None:
            peak = max(peak, memory(psutil.Process(run.pid)))
            time.sleep(2)
        output.seek(0)
        stages = json.load(output)["stages"]
    parts = ", ".join(f"{stage['name']} {stage['status']} in {stage['seconds']:.0f} s" for stage in stages)
    print(f"{time.monotonic() - started:.0f} s, {peak / 1e9:.1f} GB: {parts}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(scratch)
        measure(scratch)
