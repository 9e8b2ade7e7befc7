"""Applies `--set` overrides, and compares a stack's file with what is deployed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from ..specs.deployment import Deployment
from ..specs.errors import InputError, Problem, refuse, suggest
from ..specs.hardware.racks import NcclArgs, Rack
from ..specs.work.settings import absolute_source
from ..specs.work.workloads import Workloads
from .checks.stages import stage_problems
from .keys import PREFIX, Keys
from .resolve import Stack, resolve
from .settings import Settings
from .stack_file import StackConfig
from .validation import section, validate

# These make cloud resources, so only `pulumi up` can change them.
_DEPLOYED_ONLY = ("bucket", "serve.expose", "serve.tls", "grantSources", "grant_sources")
# These sections may be set whole, or by one key even if the stack lacks them.
_OPEN_SECTIONS = ("serve.replicas", "serve.adapters", "train.sweep", "evaluate.gate", "evaluate.judge")
_NEEDS_UP = "cannot be set for one launch; edit the stack and run `pulumi up`"
# These settings of a job choose the files in its archive, which only `pulumi up` makes.
_DEPLOYED_CODE = ("folder", "includeIgnored", "include_ignored")


def key_of(assignment: str) -> str:
    """Return the key of a KEY=VALUE, as a path from `workloads`."""
    return assignment.partition("=")[0].strip().removeprefix(PREFIX).removeprefix("workloads.")


def _assign(raw: dict[str, Any], assignments: list[str], whose: str) -> list[str]:
    """Apply each KEY=VALUE to the `workloads` section, and return the keys. With no value, a key has its default."""
    keys = []
    for assignment in assignments:
        key, (_, equals, value) = key_of(assignment), (part.strip() for part in assignment.partition("="))
        *sections, name = key.split(".")
        if not equals:
            raise InputError.at(f"--set {key}", "expected KEY=VALUE, as in train.learningRate=1e-5")
        holder, settings = raw, {it.alias for it in Settings.model_fields.values()}
        if key.partition(".")[0] in settings:
            raise InputError.at(f"--set {key}", "is outside `workloads`, which alone --set changes; edit the stack")
        if ".".join(key.split(".")[:2]) in _DEPLOYED_ONLY:
            raise InputError.at(f"--set {key}", _NEEDS_UP)
        for depth, part in enumerate(sections):
            if ".".join(sections[: depth + 1]) in _OPEN_SECTIONS and not isinstance(holder.get(part), dict):
                holder[part] = {}
            if not isinstance(holder.get(part), dict):
                what = "section" if depth and sections[:depth] != ["jobs"] else "stage"
                known = [it for it, inner in holder.items() if isinstance(inner, dict)]
                raise InputError.at(f"--set {key}", f"{whose} has no such {what}; {suggest(part, known)}")
            holder = holder[part]
        is_of_a_job = len(sections) == 2 and sections[0] == "jobs"
        is_section = isinstance(holder.get(name), dict) and key not in _OPEN_SECTIONS
        if is_section or (is_of_a_job and name in _DEPLOYED_CODE):
            raise InputError.at(f"--set {key}", _NEEDS_UP)
        if sections == ["serve", "adapters"] and not value:
            holder.pop(name, None)
            continue
        is_source = key == "model" or (name == "source" and len(sections) == 1)
        if sections[-1:] not in (
            ["env"],
            ["settings"],
            ["adapters"],
        ):  # A setting has two spellings, and a variable only one.
            name = next((it for it in holder if to_camel(it) == to_camel(name)), name)
        try:
            holder[name] = absolute_source(value) if is_source and value else value
        except ValueError as error:
            raise InputError.at(f"--set {key}", str(error)) from None
        if (name == "pool" or sections == ["train", "sweep"]) and value:  # One, or several as `a,b` or `[a, b]`.
            names = re.findall(r"""[^][,\s"']+""", value)
            holder[name] = names[0] if len(names) == 1 else names
        keys.append(key)
    return keys


def resolve_with(config: StackConfig, assignments: list[str]) -> Stack:
    """Return a stack checked offline, with each KEY=VALUE applied to its `workloads` as a launch would apply it."""
    if not assignments:
        return resolve(config, offline=True)
    read = Keys(config)
    if not (raw := section(read.raw, "workloads")):
        resolve(config, offline=True)
        raise InputError.at("--set", "changes a setting of `workloads`, and the stack has none")
    keys, written = _assign(raw, assignments, "the stack"), read.written["workloads"]
    kept = {
        key: it
        for key, it in config.values.items()
        if key not in (f"{PREFIX}workloads", f"{config.project_name}:workloads")
    }
    try:
        return resolve(config._replace(values=kept | {written: json.dumps(raw)}), offline=True)
    except InputError as error:
        flags = {f"{written}.{key}": f"--set {key}" for key in keys}
        raise InputError(it._replace(where=flags.get(it.where, it.where)) for it in error.problems) from None


def apply_overrides(deployment: Deployment, assignments: list[str]) -> Workloads:
    """Return the deployed workloads with each KEY=VALUE applied."""
    assert deployment.workloads
    raw = deployment.workloads.model_dump(mode="json", exclude_none=True)
    _assign(raw, assignments, "the deployed stack")
    settings, problems = validate(Settings, {"workloads": raw}, "")
    refuse(Problem(f"--set {where.removeprefix('workloads.')}", message) for where, message in problems)
    workloads = settings.workloads
    assert workloads
    refuse(Problem(f"--set {where}", message) for where, message in workloads.problems())
    pools = deployment.stage_pools
    for stage, names in workloads.pools.items():
        for pool in (it for it in names or ("",) if it not in pools):
            message = f"is not a deployed pool; {suggest(pool, pools)}"
            raise InputError.at(f"--set {workloads.pool_setting(stage, pool)}", message)
    for stage, (where, message) in stage_problems(workloads, pools):
        key = where.removeprefix("workloads.") if where.startswith("workloads.") else f"{workloads.path_of(stage)}.pool"
        raise InputError.at(f"--set {key}", message)
    return workloads


def check_overrides(deployment: Deployment, nccl: NcclArgs, assignments: list[str]) -> tuple[list[Rack], NcclArgs]:
    """Return the racks to check, which `pool=NAME` narrows to one, and the NCCL settings after `nccl.KEY=VALUE`."""
    racks, raw = [*deployment.racks.values()], nccl.model_dump(mode="json", exclude_none=True)
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        key = key.removeprefix("sliceyard:")
        if equals and key.startswith("nccl."):
            raw[key.removeprefix("nccl.")] = value
        elif not equals or key != "pool":
            raise InputError.at(f"--set {key}", "a check takes pool=NAME, or nccl.KEY=VALUE as in nccl.nodes=18")
        elif value not in deployment.racks:
            raise InputError.at("--set pool", f"is not a deployed rack; {suggest(value, deployment.racks)}")
        else:
            racks = [deployment.racks[value]]
    settings, problems = validate(Settings, {"nccl": raw}, "--set ")
    refuse(problems)
    if settings.nccl.nodes != nccl.nodes and (problem := settings.nccl.problem_on(racks)):
        raise InputError.at("--set nccl.nodes", problem)
    return racks, settings.nccl


def differences(planned: Deployment, deployed: Deployment) -> list[str]:
    # The plan cannot know an address that the cloud gives out.
    ours, theirs = (item.model_dump(mode="json", exclude={"model_url"}) for item in (planned, deployed))
    return list(_compare(ours, theirs, ""))


def _compare(planned: Any, deployed: Any, path: str) -> Iterator[str]:
    if isinstance(planned, dict) and isinstance(deployed, dict):
        for key in planned | deployed:
            yield from _compare(planned.get(key), deployed.get(key), f"{path}.{key}".lstrip("."))
    elif planned != deployed:
        here, there = ("set" if isinstance(v, dict) else "unset" if v is None else v for v in (planned, deployed))
        yield f"{path} is {here} here and {there} there"
