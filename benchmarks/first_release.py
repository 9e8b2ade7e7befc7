"""The first release's code, from git, for the benchmarks that compare with it."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

RELEASE = "ea045cf"


@contextlib.contextmanager
def released_code() -> Iterator[str]:
    """Yield a folder that, first on PYTHONPATH, makes `sliceyard` that release."""
    archive = subprocess.check_output(["git", "archive", "--prefix=sliceyard/", RELEASE], cwd=Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        yield folder
