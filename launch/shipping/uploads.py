"""Uploads of local data, prompts, models and code to the bucket, each under a hash of its content."""

from pathlib import Path

from ...specs.site import Site
from ...specs.work.settings import PredictArgs, SourceArgs, source_kind
from ...specs.work.workloads import Workloads
from .files import Files, content_hash, data_files, descriptions, model_files, prompt_files
from .job_code import Code, JobFolder, archive_name


def plan_uploads(workloads: Workloads, site: Site, bucket_url: str) -> tuple[Workloads, dict[str, Path | Code]]:
    """Return the workloads with bucket URLs for local paths, and each object's local file or files to zip."""
    uploads: dict[str, Path | Code] = {}

    def move(source: str, files: Files) -> str:
        place = f"launch/{site.slug}/{content_hash(files)[:16]}/{Path(source).name}"
        # What comes with a single file goes beside it.
        folder = place.rpartition("/")[0] if "" in files else place
        uploads.update({f"{folder}/{name}" if name else place: Path(str(path)) for name, path in files.items()})
        return f"{bucket_url}/{place}"

    changes: dict[str, object] = {}
    if workloads.model and source_kind(workloads.model) == "local":
        changes["model"] = move(workloads.model, model_files(workloads.model))
    for name, data in _local_sources(workloads).items():
        files, _ = data_files(data)
        changes[name] = data.model_copy(update={"source": move(data.source, files | descriptions(files))})
    for name, args in workloads.having(PredictArgs).items():
        if args.source and source_kind(args.source) == "local":
            changes[name] = args.model_copy(update={"source": move(args.source, prompt_files(args.source))})
    workloads, archives = with_archives(workloads.model_copy(update=changes), bucket_url, f"launch/{site.slug}")
    return workloads, uploads | archives


def upload_notes(workloads: Workloads) -> list[str]:
    """Return notes on the files of a local dataset that are left out. The launcher never sees those."""
    return [note for data in _local_sources(workloads).values() for note in data_files(data)[1]]


def _local_sources(workloads: Workloads) -> dict[str, SourceArgs]:
    return {name: it for name, it in workloads.having(SourceArgs).items() if source_kind(it.source) == "local"}


def with_archives(workloads: Workloads, root: str, folder: str) -> tuple[Workloads, dict[str, Code]]:
    """Return the workloads with archives for the jobs' local folders, and each archive's files by path under `root`."""
    jobs, archives = dict(workloads.jobs or {}), {}
    for name, job in jobs.items():
        if job.folder and source_kind(job.folder) == "local":
            code = JobFolder(job.folder, include_ignored=job.include_ignored).files
            archives[path := f"{folder}/{archive_name(code)}"] = code
            jobs[name] = job.model_copy(update={"folder": f"{root}/{path}"})
    return workloads.model_copy(update={"jobs": jobs or None}), archives
