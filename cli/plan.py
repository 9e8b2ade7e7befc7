"""`sliceyard plan`."""

import gc
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic.alias_generators import to_camel
from rich.text import Text
from rich.tree import Tree

from ..specs.cloud import roles
from ..specs.hardware.pool import Pool
from ..specs.site import Site
from ..specs.work.kinds import DATA, SERVE, TRAIN
from ..specs.work.settings import ServeArgs
from ..stacks.overrides import resolve_with
from ..stacks.resolve import Stack
from ..stacks.stack_file import find_stack, read_stack
from .output import out, print_json, printable, warn

if TYPE_CHECKING:
    from ..stacks.offline import Resource
    from ..stacks.plan import Plan


def plan_stack(stack: str, assignments: Sequence[str] = ()) -> "Plan":
    """Load a stack offline and return its plan. Wrong settings raise InputError before Pulumi is imported."""
    return plan_resolved(resolve_with(read_stack(find_stack(stack)), [*assignments]))


def plan_resolved(stack: Stack) -> "Plan":
    # The SDKs define some 20,000 classes and free none. Garbage collection takes a third of their import time.
    gc.disable()
    try:
        from ..stacks.plan import plan

        return plan(stack)
    finally:
        gc.freeze()
        gc.enable()


def run(stack: str, as_json: bool, assignments: Sequence[str] = ()) -> None:
    config = read_stack(find_stack(stack))
    plan = plan_resolved(resolve_with(config, [*assignments]))
    from ..stacks.own_program import with_program

    plan = with_program(plan, config)
    if as_json:
        print_json(plan.as_json())
        return
    out.width = 240  # The terminal wraps a long line. Rich would cut it.
    out.print(_tree(plan))
    out.print()
    for line in (*(_summary(plan) if plan.is_built else ()), *_for_platform(plan)):
        out.print(printable(line), soft_wrap=True)
    warn(plan.warnings)


def _tree(plan: "Plan") -> Tree:
    site, (root, *resources) = plan.stack.site, plan.recording.in_order
    tree = Tree(Text(f"{site.stack}: project {site.project}, zone {site.zone}", "bold"))
    branches = {root.urn: tree}
    for resource in resources:
        kind = resource.type.rpartition(":")[2]
        label = Text.assemble((kind, "bold" if resource.parent == root.urn else "cyan"), f" {resource.name}")
        label.append(f"  {_detail(resource)}".rstrip(), "dim")
        branches[resource.urn] = branches[str(resource.parent)].add(label)
    return tree


def _detail(resource: "Resource") -> str:
    inputs = resource.inputs
    if "machineType" in (nodes := inputs.get("nodeConfig", {})) and "cluster" in inputs:
        scaling = inputs.get("autoscaling")
        count = (
            f"{scaling.get('minNodeCount', 0)} to {scaling.get('maxNodeCount')}"
            if scaling
            else inputs.get("nodeCount", 1)
        )
        capacity = ", Spot" if nodes.get("spot") else ", flex-start" if nodes.get("flexStart") else ""
        return f"{count} x {nodes['machineType']}{capacity}"
    if resource.type == "gcp:storage/bucket:Bucket":
        is_attached = "id" in resource.options
        is_kept = resource.options.get("retainOnDelete")
        fate = "attached" if is_attached else "kept on destroy" if is_kept else "deleted on destroy"
        return f"gs://{inputs.get('name') or resource.options.get('id', resource.name)}, {fate}"
    if "chart" in inputs:
        return f"{inputs['chart']} {inputs.get('version', '')}"
    return str(inputs.get("role") or inputs.get("machineType", ""))


def _pool_line(pool: Pool, site: Site) -> str:
    size, unit = f"{pool.least} to {pool.most}" if pool.kind.autoscales else pool.most, str(pool.machine)
    if shape := pool.shape:
        unit = f"{shape.title} ({shape.chips} chip{'s' * (shape.chips > 1)} on {shape.hosts} x {shape.machine_type})"
    if pool.kind.has_fabric:
        unit = f"{pool.machine.type} ({pool.most * pool.machine.chips} GB300 GPUs)"
    offers = ", else ".join(offer.terms(site) for offer in pool.offers)
    return f"Pool {pool.name}: {size} x {unit}, {offers or getattr(pool.capacity, 'reservation', pool.capacity)}"


def _service_line(serve: ServeArgs, pools: Sequence[Pool]) -> str:
    engines = dict.fromkeys("vLLM" if pool.runs_vllm else "sliceyard's own engine" for pool in pools)
    least, most = serve.scaling.min, serve.scaling.max
    facts = [" or else ".join(engines), f"{least} to " * (least < most) + f"{most} replica{'s' * (most > 1)}"]
    facts += [f"at https://{serve.tls.hostname}/v1"] if serve.tls else []
    facts += [f"a new run first takes {serve.canary_percent:g}% of the requests"] if serve.canary_percent else []
    return f"Service: {', '.join(facts)}"


def _for_platform(plan: "Plan") -> list[str]:
    """Return the lines on the patches, the deployer's roles, and what is left to an administrator."""
    patches = zip(plan.stack.settings.patches, plan.patched, strict=False)
    lines = [f"Patch {n}: {json.dumps(it.merge)} in {', '.join(on) or 'nothing'}" for n, (it, on) in enumerate(patches)]
    places = {roles.ON_KEY: " (on the key)", roles.ON_BILLING_ACCOUNT: " (on the billing account)"}
    needed = ", ".join(role.name + places.get(role.name, "") for role in plan.deployer_roles)
    unknown = roles.unknown_types(it.as_json() for it in plan.resources)
    lines.append(f"The deployer needs: {needed or 'no role that we know of'}")
    lines += [f"Roles for these are not listed: {', '.join(unknown)}"] if unknown else []
    for when, commands in zip(("before", "after the first"), plan.admin_commands, strict=True):
        lines += [f"An administrator must run, {when} `pulumi up`:", *(f"  {it}" for it in commands)] * bool(commands)
    return ["", *lines]


def _summary(plan: "Plan") -> list[str]:
    deployment, project_file = plan.deployment, plan.stack.project_file
    lines = [f"Stack file: {plan.stack.file}", *([f"Project file: {project_file}"] if project_file else [])]
    if (cluster := plan.stack.settings.cluster) and (existing := cluster.existing):
        place = f"namespace {cluster.name_at(deployment.site)} of {existing.name}, in {existing.location}"
        lines.append(f"Existing cluster: {place}. `doctor` and a preview check it; a plan cannot")
    lines += [_pool_line(pool, deployment.site) for pool in deployment.all_pools.values() if not pool.kind.on_slurm]
    if standing := plan.stack.settings.ray_cluster:
        groups = [f"{it.min_workers} to {it.max_workers} on {it.pool}" for it in (standing.workers or {}).values()]
        lines.append(f"Ray cluster: head on {standing.head.pool or 'system'}; workers: {', '.join(groups) or 'none'}")
    lines += [
        f"Nodeset {name}: {nodeset.kind}, {nodeset.node_count} x {nodeset.machine}"
        for name, nodeset in (deployment.slurm.nodesets if deployment.slurm else {}).items()
    ]
    if workloads := deployment.workloads:
        stages = [f"data from {workloads.data.source}"] if workloads.data and DATA.name in workloads.stages else []
        pools = {name: " or else ".join(names) for name, names in workloads.pools.items()}
        stages += [f"{name} on {pools.get(name, 'system')}" for name in workloads.stages if name != DATA.name]
        heading = f"Jobs for {workloads.model}" if workloads.uses_model else "Jobs"
        lines.append(f"{heading}: {', then '.join(stages) or 'none'}")
        if (train := workloads.train) and train.sweep and TRAIN.name in workloads.stages:
            lines.append(f"Sweep: {len(train.trials)} trials in turn, over {', '.join(map(to_camel, train.grid))}")
        if workloads.serve and not deployment.parked:
            lines.append(
                _service_line(workloads.serve, [deployment.all_pools[it] for it in workloads.pools[SERVE.name]])
            )
    lines += [f"Fit: {need}" for need in plan.stack.needs]
    if deployment.parked:
        lines.append("Parked: no pool has a TPU or a GPU, and nothing is launched")
    elif workloads and any(workloads.kinds[it].layout for it in workloads.pools) and not plan.stack.needs:
        lines.append("Fit: not checked here, nor is the model's family; `sliceyard doctor` and the launcher check both")
    return [*lines, "", *str(plan.stack.cost).splitlines()]
