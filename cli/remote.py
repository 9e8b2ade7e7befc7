"""`sliceyard launch`, `status`, `logs`, `stop` and `open`: the commands for a deployed stack."""

import contextlib
import sys
import time
from datetime import UTC, datetime
from typing import Any

from ..launch import POLL_SECONDS
from ..launch.launch_job import Request
from ..launch.remote import forward, launches
from ..launch.remote.connection import Deployed, connect
from ..launch.remote.status import snapshot
from ..specs.errors import InputError, WorkError, suggest
from ..stacks.overrides import apply_overrides, differences
from ..stacks.resolve import Stack, resolve
from ..stacks.stack_file import find_stack, read_stack
from .output import err, out, print_json, printable, warn
from .plan import plan_resolved
from .progress import Display

_STAGES = ("data", "train", "serve")


def _connect(name: str) -> tuple[Stack, Deployed]:
    stack = resolve(read_stack(find_stack(name)))
    if not (stack.settings.workloads and stack.settings.cluster):
        raise InputError.at("sliceyard:workloads", "is not set, so this stack runs nothing")
    return stack, connect(stack.site, stack.settings.cluster)


def _check_stages(deployed: Deployed, stages: list[str]) -> None:
    known = [stage for stage in _STAGES if getattr(deployed.deployment.workloads, stage)]
    for stage in stages:
        if stage not in known:
            raise InputError.at(stage, f"is not a deployed stage; {suggest(stage, known)}")


def launch(name: str, stages: list[str], assignments: list[str], force: bool, detach: bool, as_json: bool) -> None:
    stack, deployed = _connect(name)
    _check_stages(deployed, stages)
    request = Request(
        stages=tuple(stages),
        workloads=apply_overrides(deployed.deployment, assignments) if assignments else None,
        redo_before=datetime.now(UTC) if force else None,
    )
    if changed := differences(plan_resolved(stack).deployment, deployed.deployment):
        warn(
            [
                f"the stack here differs from what is deployed: {'; '.join(changed)}. "
                "This launches what is deployed; `pulumi up` deploys the changes."
            ]
        )
    job = launches.start_or_join(deployed, request)
    display = Display(err if as_json else out)
    display.line("launch", f"{job} runs in the cluster, and goes on if you leave. Stop it with: sliceyard stop {name}")
    ended: tuple[Any, ...] = ()
    try:
        for status in [] if detach else launches.follow(deployed, job, POLL_SECONDS):
            for outcome in status.ended[len(ended) :]:
                display.outcome(outcome)
            ended = status.ended
            if status.stage and status.progress:
                display.progress(status.stage, status.progress)
    finally:
        if as_json:
            print_json({"job": job, "stages": [outcome.model_dump(mode="json") for outcome in ended]})


def status(name: str, watch: bool, as_json: bool) -> None:
    _, deployed = _connect(name)
    shown = None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            if (now := snapshot(deployed)) != shown:
                if as_json:
                    print_json(now)
                else:
                    _print_status(now, clear=watch)
            if not watch:
                return
            shown = now
            time.sleep(POLL_SECONDS)


def _print_status(now: dict[str, Any], *, clear: bool) -> None:
    lines = [
        f"Pool {pool['name']} (v6e {pool['topology']}): {pool['intact']} of at most {pool['maxSlices']} slices intact, "
        f"{pool['ready']} ready for work" + (f", {pool['incomplete']} missing hosts" if pool["incomplete"] else "")
        for pool in now["pools"]
    ]
    if launch := now["launch"]:
        lines.append(f"Launch {launch['name']}: {launch['state']}")
        for stage in launch["stages"]:
            detail = stage.get("progress") or stage["result"].get("error")
            lines.append(f"  {stage['name']:<7}{stage['status']}{f': {detail}' if detail else ''}")
    else:
        lines.append("Nothing has been launched.")
    for task in now["tasks"]:
        lines.append(
            f"{task['name']}: {task['phase']}" + (f" at {now['modelUrl']}" if task["phase"] == "serving" else "")
        )
    lines += [f"Pod {pod['pod']} is Pending: {pod['why']}" for pod in now["pending"]]
    if clear:
        out.clear()
    out.print(printable("\n".join(lines)), soft_wrap=True)


def logs(name: str, stage: str | None, follow: bool) -> None:
    _, deployed = _connect(name)
    if stage:
        _check_stages(deployed, [stage])
        tasks = [task for task in deployed.target.all_tasks() if task.stage == stage]
        pod = deployed.target.main_pod(tasks[-1]) if tasks else None
    else:
        jobs = launches.launch_jobs(deployed)
        pod = launches.newest_pod(deployed, jobs[-1]) if jobs else None
    if pod is None or pod["status"].get("phase") == "Pending":
        kept = f"{deployed.deployment.storage}/runs"
        raise WorkError(f"No pod of {stage or 'the launcher'} has started. Logs of earlier runs are under {kept}.")
    with contextlib.suppress(KeyboardInterrupt):
        for text in deployed.kube.log(pod, follow=follow):
            sys.stdout.write(text)
            sys.stdout.flush()


def stop(name: str, stages: list[str]) -> None:
    _, deployed = _connect(name)
    _check_stages(deployed, stages)
    stopped = False
    for what in launches.stop(deployed, stages):
        out.print(f"Stopped {what}")
        stopped = True
    out.print("Checkpoints are kept, and `sliceyard launch` resumes from them." if stopped else "Nothing was running.")


def open_port(name: str, what: str, port: int | None, show_password: bool) -> None:
    _, deployed = _connect(name)
    to = forward.destination(deployed, what)
    with forward.Forwarder(to, to.port if port is None else port, lambda error: warn([error])) as forwarder:
        out.print(f"{what} is at {forwarder.url} until Ctrl-C", soft_wrap=True)
        if what == "grafana":
            password = forward.grafana_password(deployed) if show_password else "shown by --show-password"
            out.print(f"User: admin. Password: {password}")
        with contextlib.suppress(KeyboardInterrupt):
            forwarder.serve_forever()
