"""`sliceyard runs`."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.table import Table

from ..launch.history import runs
from ..launch.upgrade import doubt_about
from ..specs import storage
from ..specs.clock import duration
from ..specs.errors import InputError
from ..specs.work import accuracy, summaries
from ..specs.work.service_settings import RUN_NAME
from ..specs.work.settings import source_kind
from ..specs.work.sharding import Sharding
from ..stacks.resolve import Stack, load
from ..stacks.stack_file import find_stack
from .output import err, out, print_json, printable, warn


def run(
    stack: str | None, names: list[str], folder: str | None, rehearsals: Path, fetch: Path | None, as_json: bool
) -> None:
    root, names = locate_runs(stack, names, folder, rehearsals)
    with reaching(root):
        chosen, damaged = ([runs.find_run(root, name, "RUN") for name in names], []) if names else runs.list_runs(root)
        warn([*damaged, *filter(None, (doubt_about(found.record, root) for found in chosen))])
        traffic = runs.all_traffic(root)
        served, withdrawn = runs.served_as(traffic), runs.rolled_back(traffic)
        rows = [_describe(found) for found in chosen]
        rows = [it | {"servedAs": served.get(it["run"], []), "isRolledBack": it["run"] in withdrawn} for it in rows]
        if fetch:
            if not chosen:
                raise InputError.at(root, "has no finished run to fetch")
            for found, row in list(zip(chosen, rows, strict=True))[0 if names else -1 :]:
                warn(filter(None, [found.damage]))
                row["fetched"] = _fetch(found, fetch)
    if as_json:
        print_json({"runs": rows})
    elif not rows:
        out.print(f"No training run has finished in {root}.", soft_wrap=True)
    else:
        out.print(_comparison(rows) if names else _listing(rows))
    for path in (path for row in rows for path in row.get("fetched", [])):
        (err if as_json else out).print(f"Fetched {path}", soft_wrap=True)


def locate_runs(stack: str | None, names: list[str], folder: str | None, rehearsals: Path) -> tuple[str, list[str]]:
    """Return the folder or bucket that a command's arguments name, and the names of the runs among them."""
    if stack and not _is_stack(stack) and (folder or RUN_NAME.fullmatch(stack)):  # STACK is really a RUN.
        stack, names = None, [stack, *names]
    root = storage_of(load(stack)) if stack and not folder else (folder or str(rehearsals)).rstrip("/") or "/"
    with reaching(root):
        if storage.locate(root).is_dir():
            return root, names
    if not (stack or folder):
        fix = "For a deployed stack's runs: sliceyard runs STACK"
        raise InputError.at(root, f"does not exist, as no rehearsal has run here. {fix}")
    fix = "name a stack that has been deployed, or give a rehearsal's folder as --dir"
    raise InputError.at(root, f"does not exist; {fix}")


def _is_stack(name: str) -> bool:
    with contextlib.suppress(InputError):
        return bool(find_stack(name))
    return False


def storage_of(stack: Stack) -> str:
    if not (workloads := stack.settings.workloads) or not workloads.bucket:
        raise InputError.at("sliceyard:workloads", "is not set, so this stack has no runs; give a bucket as --dir")
    return stack.settings.buckets[workloads.bucket].describe(workloads.bucket, stack.site).url


def reaching(root: str) -> contextlib.AbstractContextManager[None]:
    if source_kind(root) != "bucket":
        from ..launch.shipping.files import reading

        return reading(root)
    from ..launch.google import explaining

    return explaining(f"Reading {root}")


def _fetch(found: runs.Run, into: Path) -> list[str]:
    try:
        (into / found.record.key).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError.at(into, f"cannot be used as a folder ({error.strerror}); give another --fetch") from None
    return [str(path) for path in runs.fetch(found, into)]


def _describe(found: runs.Run) -> dict[str, Any]:
    record = found.record
    return {
        "run": record.key,
        "stage": record.stage,
        "finishedAt": record.finished_at.isoformat(timespec="seconds"),
        "seconds": record.seconds,
        **{name: record.result.get(name) for name in ("steps", "heldOutAccuracy", "heldOutMargin", "heldOutPairs")},
        "heldOutInterval": found.score and accuracy.interval(*found.score),
        **{name: record.result.get(name) for name in ("heldOutLoss", "chipTokensPerSecond", "shareOfPeak")},
        "lastLoss": record.result["losses"][-1],
        "backend": record.job.get("backend"),
        "layout": (layout := Sharding.of_result(record.result)) and layout._asdict(),
        "settings": found.settings(),
        "adapter": found.adapter.folder,
        "report": f"{found.folder}/{runs.REPORT_PAGE}",
    }


def _figures(row: dict[str, Any]) -> dict[str, str]:
    score, loss = (row["heldOutAccuracy"], row["heldOutPairs"]), row["heldOutLoss"]
    return {
        "finished (UTC)": row["finishedAt"][:16].replace("T", " "),
        "took": duration(row["seconds"]),
        "accuracy": f"{score[0]:.1%} of {score[1]}" if score[1] else "",
        "95% interval": accuracy.range_of(*score) if score[1] else "",
        "held-out loss": "" if loss is None else f"{loss:.4f}",
        "served as": ", ".join(row["servedAs"]),
        "steps": str(row["steps"]),
        "last loss": f"{row['lastLoss']:.4f}",
        "speed": summaries.speed(row, row["backend"] == "cpu"),
        "layout": str(Sharding(**row["layout"])) if row["layout"] else "",
    }


def _paths(rows: list[dict[str, Any]]) -> dict[str, bool]:
    """Return each setting's path, mapped to whether the runs differ in that setting."""
    paths = dict.fromkeys(path for row in rows for path in row["settings"])
    return {path: len({str(row["settings"].get(path)) for row in rows}) > 1 for path in paths}


def _setting(row: dict[str, Any], path: str) -> str:
    value = row["settings"].get(path)
    has_section = any(it.partition(".")[0] == path.partition(".")[0] for it in row["settings"])
    return str(value) if value is not None else "(default)" if has_section else "-"


def _table(headings: Iterable[str], whole: int) -> Table:
    """Return an empty table whose first `whole` columns are never wrapped."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, no_wrap=index < whole, overflow="fold")
    return table


def _listing(rows: list[dict[str, Any]]) -> Table:
    """Return a line for each run, with the settings in which the runs of its stage differ."""
    shown = {}
    for stage in {row["stage"] for row in rows}:
        paths = _paths([row for row in rows if row["stage"] == stage])
        usual = [it for it in ("model", f"{stage}.learningRate", f"{stage}.beta") if it in paths]
        shown[stage] = [path for path, differs in paths.items() if differs] or usual
    table = _table(["run", "finished (UTC)", "accuracy", "settings"], whole=3)
    for row in rows:
        figures = _figures(row)
        settings = "\n".join(f"{path}={_setting(row, path)}" for path in shown[row["stage"]])
        marks = [f"served as :{name}" for name in row["servedAs"]] + ["rolled back"] * row["isRolledBack"]
        run = "\n".join([row["run"], *marks])
        times = f"{figures['finished (UTC)']}\ntook {figures['took']}"
        score = f"{figures['accuracy']}\n({figures['95% interval']})"
        score = score if figures["accuracy"] else f"held-out loss\n{figures['held-out loss']}"
        table.add_row(run, times, score, printable(settings))
    return table


def _comparison(rows: list[dict[str, Any]]) -> Table:
    table = _table(["", *(row["run"] for row in rows)], whole=1)
    for name in _figures(rows[0]):
        cells = [_figures(row)[name] for row in rows]
        if any(cells) or name == "served as":
            table.add_row(name, *cells)
    for path, differs in _paths(rows).items():
        values = (printable(_setting(row, path)) for row in rows)
        table.add_row(f"{path} *" if differs else path, *values, style="bold" if differs else None)
    table.caption = "* differs" if any(_paths(rows).values()) else None
    return table
