"""Checks that a model fits each pool of each stage, and names a better shape where it does not or is too dear.

A refusal rests on what must be in memory whatever the data. Working memory is an estimate, so it only warns.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import Problem
from ..hardware.capacity import Reserved
from ..hardware.catalog import Listed, list_price, sold_in
from ..hardware.chips import Shape
from ..hardware.pool import Claim, Pool
from .architecture import Architecture
from .memory import Chips, Need, Sizing
from .settings import ServeArgs
from .sharding import BFLOAT16, FLOAT32, GIB, SAFE_SHARE
from .tuning import Tuning
from .workloads import Workloads

# The kubelet evicts pods when a tenth of the disk is left. The rest are estimates, with the system's own files.
_USABLE_DISK, _IMAGES_GIB, _CPU_IMAGES_GIB = 0.9, 25, 10
_USUAL_RANK = 64


class Fit(NamedTuple):
    needs: list[Need]
    problems: list[Problem]
    warnings: list[str]


def judge(model: Architecture, workloads: Workloads, pools: Mapping[str, Pool], region: str) -> Fit:
    """Return what each stage needs of the memory of each of its pools, with the problems and the warnings."""
    fit, sizing, kinds = Fit([], [], []), Sizing(model, workloads), workloads.kinds
    advice, claims = _Advice(sizing, region), [it for it in workloads.claims(pools) if kinds[it[0]].layout]
    for stage, claim in claims:
        pool, layout = claim.pool, sizing.layout(stage)
        where = f"sliceyard:workloads.{workloads.pool_setting(stage, pool.name)}"
        fit.problems.extend(_disk_problems(model, pool))
        replicas = workloads.declared[stage].scaling.max if kinds[stage].is_service else 0
        if replicas and pool.shape and not model.traits.is_known_on_tpus:
            fit.warnings.append(f"{where}: vLLM's TPU build is not known to serve {model.family}; GPUs are safer")
        if not (chips := Chips.of_pool(pool, 1 if replicas else claim.most)):
            fit.problems.extend(Problem(where, it) for it in _memory_problems(model, layout, pool))
            continue
        need, is_listed = sizing.need(stage, chips), len(workloads.pools[stage]) > 1
        place = need.chips + f" (pool {pool.name})" * is_listed + f", for each of {replicas} replicas" * (replicas > 1)
        fit.needs.append(need._replace(chips=place))
        if need.sharding:
            smallest = min(workloads.declared[stage].batch_sizes)
            idle = _idle_devices(need, smallest, sizing.groups(stage, chips, smallest))
            fit.warnings.extend(f"{where}: {it}" for it in idle)
        if need.is_refused:
            message = f"{_refusal(need, pool.name, workloads)}; {advice.remedy(stage, pool)}"
            fit.problems.append(Problem(where, message))
        elif not need.is_roomy:
            fix = advice.more_room(need, workloads.declared[stage], pool, chips)
            risk = "are likely to" if SAFE_SHARE * need.likely > need.room else "may"
            fit.warnings.append(f"{where}: the longest texts {risk} run out of memory, as {need}; {fix}")
        elif not replicas and _is_crowded_out(sizing, workloads, stage, claim):
            fit.warnings.append(
                f"{where}: while the service holds a node of pool {pool.name}, the model does not fit the others; "
                "set serve.yieldToJobs, or add a node"
            )
    for stage, args in workloads.having(Tuning).items():
        if stage in workloads.stages and (tokens := args.longest_sequence(workloads.data)) > model.max_positions:
            limit = f"texts may have {tokens:,} tokens, and the model was made for {model.max_positions:,}"
            fit.warnings.append(f"sliceyard:workloads.{stage}: {limit}; {args.TO_SHORTEN}")
    if not fit.problems:
        # A later entry of a list is there to be different, so only a stage's first pool can be needlessly dear.
        best = {claim.pool.name: claim.pool for stage, claim in claims if workloads.pools[stage][0] == claim.pool.name}
        for name, pool in best.items():
            on_it = [(stage, claim) for stage, claim in claims if claim.pool.name == name]
            if not _earns_its_chips(workloads, pool, on_it):
                fit.warnings.extend(advice.savings([stage for stage, _ in on_it], pool))
    return fit


def _idle_devices(need: Need, batch_size: int, groups: int) -> Iterator[str]:
    """Yield a warning if a step has examples for no more than half of the devices."""
    if groups >= 2 * batch_size:
        share = f"{1 - batch_size / groups:.0%} of {need.chips}"
        yield f"a batch of {batch_size} leaves {share} idle; raise batchSize to {groups}, or use a smaller pool"


def _earns_its_chips(workloads: Workloads, pool: Pool, claims: list[tuple[str, Claim]]) -> bool:
    """Return whether a pool is one discounted TPU host that trains, and is given back when idle.

    More chips then shorten the run, and on-demand prices say little of what a smaller shape would save.
    """
    kinds = workloads.kinds
    is_kept = pool.least or any(kinds[stage].is_service and claim.least for stage, claim in claims)
    trains = any(kinds[stage].makes_adapter for stage, _ in claims)
    return bool(pool.shape) and pool.hosts_per_unit == 1 and pool.capacity != "onDemand" and trains and not is_kept


def _is_crowded_out(sizing: Sizing, workloads: Workloads, stage: str, claim: Claim) -> bool:
    """Return whether a stage that is split over a pool's nodes would not fit beside the service of an earlier run."""
    serve, pool = workloads.serve, claim.pool
    if not serve or serve.yield_to_jobs or pool.name not in workloads.pools["serve"] or pool.kind.has_fabric:
        return False
    rest = Chips.of_pool(pool, max(0, claim.most - serve.scaling.max))
    return bool(rest and sizing.need(stage, rest).is_refused)


def _refusal(need: Need, pool: str, workloads: Workloads) -> str:
    if need.indivisible:
        return (
            f"vLLM splits {workloads.model}'s {need.indivisible} over all {need.split_over} {need.unit}s of a slice of "
            f"pool {pool}, and they do not divide"
        )
    args = workloads.declared[need.stage]
    rank = (
        f" (each holds all of the adapter, so a loraRank below {args.highest_rank} may fit)"
        if need.sharding and args.highest_rank > _USUAL_RANK
        else ""
    )
    layout = f"split over {need.split_over} {need.unit}s" if need.split_over > 1 else f"whole on one {need.unit}"
    return (
        f"{workloads.model} does not fit the memory of pool {pool} ({need.chips}): {layout}, it needs at least "
        f"{need.least:.1f} GiB a {need.unit} to {need.stage}, and can have {need.room:.1f}{rank}"
    )


def _disk_problems(model: Architecture, pool: Pool) -> Iterator[Problem]:
    """Yield a problem if the boot disk cannot hold the model. A rack's nodes have terabytes of local SSD for it."""
    weights = BFLOAT16 * model.parameters / GIB
    least = math.ceil((weights + (_IMAGES_GIB if pool.chip else _CPU_IMAGES_GIB)) / _USABLE_DISK)
    if pool.disks and not pool.kind.has_fabric and (size := pool.disks[0][1]) < least:
        message = f"{size} GB cannot hold the model's {weights:.3g} GiB beside the system and the images"
        yield Problem(f"sliceyard:{pool.setting}.diskSizeGb", f"{message}; write {least} or more")


def _memory_problems(model: Architecture, layout: str, pool: Pool) -> Iterator[str]:
    """Yield why a pool of CPUs cannot hold the weights, which are float32 there. Training splits them by host."""
    gib = FLOAT32 * model.parameters / GIB / (max(1, pool.most) if layout == "train" else 1)
    if not pool.machine.gpus and 0 < pool.machine.memory_mb < 1024 * gib:
        yield f"the model needs {gib:.0f} GiB on each {pool.machine}; choose a smaller model, or a larger machine"


class _Advice:
    """Finds the cheapest shape in a region that holds some stages. It compares on-demand list prices."""

    def __init__(self, sizing: Sizing, region: str) -> None:
        self._sizing, self._region = sizing, region

    def remedy(self, stage: str, pool: Pool) -> str:
        """Return what to use in place of a pool that is too small. A GPU pool is also told of other GPUs."""
        platforms = ("tpu",) if pool.shape else ("gpu",) if pool.kind.on_slurm else ("gpu", "tpu")
        if found := [it for platform in platforms if (it := self._cheapest([stage], platform))]:
            shapes = ", or with ".join(f"{_settings_of(it.pool, pool)} ({self._terms(it)})" for it in found)
            return f"use a pool with {shapes}: nothing cheaper in {self._region} has room for the longest texts"
        if not pool.shape:
            return "choose GPUs with more memory, or a smaller model"
        if shape := self._smallest([stage], pool.shape):
            return f"use a pool with topology {shape.topology} on {shape.machine_type}"
        shorter = f", or {ServeArgs.TO_SHORTEN}" if self._sizing.layout(stage) == "serve" else ""
        hosts = " of one host" if self._sizing.needs_one_host([stage]) else ""
        return f"no {pool.shape.chip.name} slice{hosts} can {stage} with it, so choose another model{shorter}"

    def more_room(self, need: Need, args: Any, pool: Pool, chips: Chips) -> str:
        """Return how to make room for a stage's longest texts. Training is told a length that fits, if one does."""
        if not need.sharding:
            return args.TO_SHORTEN
        tokens = self._sizing.longest_with_room(need.stage, chips)
        fix = f"lower {args.LENGTH} to {tokens}" if tokens else self.remedy(need.stage, pool)
        return f"to keep a tenth of it free, {fix}"

    def savings(self, stages: list[str], pool: Pool) -> Iterator[str]:
        """Yield a warning if a cheaper shape would do for the stages, unless the pool is reserved, and so paid for."""
        if not pool.chip or not pool.kind.autoscales or isinstance(pool.capacity, Reserved):
            return
        where, names = f"sliceyard:{pool.setting}", ", ".join(stages)
        cheapest, usd = self._cheapest(stages, pool.chip.platform), list_price(pool, self._region)
        # A machine with the same GPUs and fewer CPUs is cheaper too, but those were chosen for a reason.
        is_other = cheapest and (cheapest.pool.chip != pool.chip or cheapest.pool.machine.gpus != pool.machine.gpus)
        if cheapest and is_other and usd and cheapest.usd < usd:
            yield (
                f"{where}: a cheaper shape would do for {names}: {_settings_of(cheapest.pool, pool)} "
                f"({self._terms(cheapest)}) holds the model, against ${usd:,.2f} on demand, and may be slower"
            )
        elif pool.shape and (shape := self._smallest(stages, pool.shape)) and shape.chips < pool.shape.chips:
            yield (
                f"{where}: a smaller slice would do for {names}: {shape.topology} holds the model at "
                f"1/{pool.shape.chips / shape.chips:.3g} of the hourly cost, and is slower"
            )

    def _cheapest(self, stages: list[str], platform: str) -> Listed | None:
        listed = (it for it in sold_in(self._region) if it.pool.chip and it.pool.chip.platform == platform)
        return next((it for it in listed if self._sizing.holds(stages, Chips.of_pool(it.pool, 1))), None)

    def _smallest(self, stages: list[str], like: Shape) -> Shape | None:
        """Return the smallest slice of the same generation that holds the stages, whatever the region sells."""
        return next((it for it in like.chip.shapes if self._sizing.holds(stages, Chips.of_slice(it))), None)

    def _terms(self, listed: Listed) -> str:
        assert listed.pool.chip
        return f"${listed.usd:,.2f} an hour, in {' or '.join(listed.pool.chip.zones_in(self._region))}"


def _settings_of(better: Pool, pool: Pool) -> str:
    """Return the settings that give a better pool's shape, with its generation if that is not the pool's own."""
    if not (shape := better.shape):
        return f"machineType {better.machine.type}"
    generation = "" if shape.chip == pool.chip else f"generation {shape.chip.name} and "
    return f"{generation}topology {shape.topology} on {shape.machine_type}"
