"""`sliceyard plan dev` against importing the Pulumi modules that it uses, turn about in the same run."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5
PLAN = [str(Path(sys.executable).with_name("sliceyard")), "plan", "dev"]
# The SDKs load lazily, so a module counts as used once its resource classes have been loaded.
FIND_MODULES = """
import sys
from sliceyard.cli.plan import plan_stack
plan_stack("dev")
names = [name for name in sys.modules if name.startswith(("pulumi_gcp.", "pulumi_kubernetes."))]
print(*sorted({name.rpartition(".")[0] for name in names if name.endswith("._inputs")}))
"""


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    modules = subprocess.check_output([sys.executable, "-c", FIND_MODULES], text=True).split()
    peer = [sys.executable, "-c", "import pulumi\n" + "\n".join(f"from {name} import *" for name in modules)]
    rounds = [(seconds(PLAN), seconds(peer)) for _ in range(ROUNDS)]
    plan, imports = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(*modules)
    print(f"plan {plan:.2f} s, imports {imports:.2f} s: {plan / imports:.2f}x (medians of {ROUNDS})")
