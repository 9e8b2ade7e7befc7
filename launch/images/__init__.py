"""The images that jobs run in. Each is the Dockerfile here and a lock, and is tagged by their content."""

import hashlib
import re
from pathlib import Path

STOCK_PYTHON = "python:3.12.11-slim-bookworm"
FOR_STAGE = {"data": "train", "train": "train", "serve": "serve"}
_FOLDER = Path(__file__).parent


def build_context(image: str) -> dict[str, bytes]:
    return {
        "Dockerfile": (_FOLDER / "Dockerfile").read_bytes(),
        "requirements.txt": (_FOLDER / f"{image}.txt").read_bytes(),
    }


def reference(registry: str, image: str) -> str:
    tag = hashlib.sha256(b"\0".join(build_context(image).values())).hexdigest()[:16]
    return f"{registry}/{image}:{tag}"


def ray_version(image: str) -> str:
    [version] = re.findall(r"^ray==(\S+)", build_context(image)["requirements.txt"].decode(), re.MULTILINE)
    return version
