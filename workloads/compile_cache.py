"""Keeps compiled programs in the bucket, so that the next replica or a restarted run need not compile them."""

import contextlib
import hashlib
import importlib.metadata
import logging
import os
import shutil
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from ..specs import storage
from ..specs.work.jobs import ServeJob, TuneJob

_POLL_SECONDS = 3
_log = logging.getLogger("ray.serve")


def cache_name(job: ServeJob | TuneJob, library: str) -> str:
    """Return a name for what one library compiles for this model and machine. Each entry in it has a key of its own."""
    parts = library, importlib.metadata.version(library), job.model.revision, job.pool.name, job.backend
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class CompileCache:
    """A compiler's cache folder, and its archive. That is written whole, so no replica gets half of a program."""

    def __init__(self, folder: Path, archive: str) -> None:
        self._folder, self._archive = folder, storage.locate(archive)
        self._saved: set[tuple[Path, int]] = set()

    def start(self) -> None:
        """Fill the folder from the archive, and from then on save what is added to it."""
        self.restore()
        self.keep_saving()

    def keep_saving(self) -> None:
        threading.Thread(target=self._keep, name="compile-cache", daemon=True).start()

    def restore(self) -> None:
        try:
            with self._archive.open("rb") as file, tarfile.open(fileobj=file, mode="r|") as archive:
                archive.extractall(self._folder, filter="data")
            _log.info(f"Restored {len(self._files())} files of compiled programs from {self._archive}.")
        except FileNotFoundError:
            _log.info(f"{self._archive} does not exist yet, so this process compiles.")
        except Exception as error:  # A cache must never keep a replica from starting.
            _log.warning(f"{self._archive} cannot be read, so this process compiles: {error!r}")
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._saved = self._files()

    def save(self) -> None:
        """Write the archive, if the folder has changed."""
        if (files := self._files()) != self._saved:
            with storage.writing(self._archive) as file, tarfile.open(fileobj=file, mode="w") as archive:
                for path, _ in sorted(files):
                    archive.add(path, path.relative_to(self._folder))
            self._saved = files

    def try_to_save(self) -> bool:
        """Save, and return whether that worked. A cache must never end the work that it serves."""
        try:
            self.save()
        except Exception as error:
            _log.warning(f"The compiled programs were not saved, and will be tried again: {error!r}")
            return False
        return True

    def _files(self) -> set[tuple[Path, int]]:
        return {(path, path.stat().st_size) for path in self._folder.rglob("*") if path.is_file()}

    def _keep(self) -> None:
        while True:
            with contextlib.suppress(FileNotFoundError):  # The compiler has renamed a file.
                before = self._files()
                time.sleep(_POLL_SECONDS)
                if self._files() == before and not self.try_to_save():  # It saves once the compiler is at rest.
                    time.sleep(20 * _POLL_SECONDS)


@contextlib.contextmanager
def jax_cache(archive: str) -> Iterator[CompileCache]:
    """Have JAX keep what it compiles in a folder that starts as a copy of the archive, and yield that cache."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")  # On GPUs, it puts the folder into every key.
    with tempfile.TemporaryDirectory(prefix="compiled-", dir=os.environ.get("RAY_TMPDIR")) as folder:
        (cache := CompileCache(Path(folder), archive)).restore()
        compilation_cache.reset_cache()
        compilation_cache.set_cache_dir(folder)
        try:
            yield cache
        finally:
            jax.config.update("jax_compilation_cache_dir", None)
            compilation_cache.reset_cache()
