"""Running `sliceyard` as a user does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
SLICEYARD = str(Path(sys.executable).with_name("sliceyard"))


def sliceyard(*arguments, cwd=None, env=None, timeout=900, command=SLICEYARD):
    done = subprocess.run(
        [command, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def tool(name):
    """The path of a program that a test needs."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH (see docs/development.md)")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
