"""The code that runs next to the jobs, as a real `sliceyard/` tree."""

import hashlib
from pathlib import Path

# In a checkout and in an installation alike, these folders are siblings.
_ROOT = Path(__file__).parent.parent
_PACKAGES = ("launch", "specs", "workloads")


def _files() -> dict[str, bytes]:
    paths = sorted(path for package in _PACKAGES for path in (_ROOT / package).rglob("*.py"))
    files = {f"sliceyard/{path.relative_to(_ROOT).as_posix()}": path.read_bytes() for path in paths}
    # A regular package, so that it hides any other sliceyard that a node has installed.
    return {"sliceyard/__init__.py": b"", **files}


def code_hash() -> str:
    digest = hashlib.sha256()
    for name, content in _files().items():
        digest.update(b"%s\0%d\0%s" % (name.encode(), len(content), content))
    return digest.hexdigest()[:16]


def stage_bundle(folder: Path) -> None:
    for name, content in _files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
