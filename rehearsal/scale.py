"""Scales a deployment down to what a laptop does in minutes."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..specs.base import Spec
from ..specs.deployment import Deployment
from ..specs.errors import InputError
from ..specs.hardware.node_pool import NodePool
from ..specs.hardware.pool import Hosts
from ..specs.hardware.tpu import TpuPool, TpuSliceArgs
from ..specs.work.evaluation import EvaluateArgs
from ..specs.work.kinds import DATA, SERVE, SFT, TRAIN
from ..specs.work.own_work import ExperimentArgs
from ..specs.work.service_settings import Replicas
from ..specs.work.settings import PredictArgs, SavedAs, ServeArgs, SourceArgs, source_kind
from ..specs.work.tuning import Sweep, TrainArgs, Tuning
from ..specs.work.workloads import Workloads
from .cluster import HOST_CPUS
from .preflight import memory_available, memory_needed

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Written by a language model for this project: the chosen reply opens with "In short:".
DEFAULT_DATA = Path(__file__).with_name("preferences.jsonl")
# The same goes for the conversations, whose replies end with "Hope that helps!".
_SHIPPED = {DATA.name: str(DEFAULT_DATA), SFT.name: str(DEFAULT_DATA.with_name("conversations.jsonl"))}

MOST_ROWS = DATA.rehearsal_limits["max_pairs"]
_DEFAULT_PARAMETERS = 135_000_000
_MOST_SLICES, _MOST_HOSTS, _MOST_REPLICAS = 2, 4, 3
_SCALING_SECONDS = {"scale_up_seconds": 3, "scale_down_seconds": 20}
# A rehearsal's few steps need a high learning rate and a low beta to change the replies.
_TUNING_DEFAULTS = {
    SFT.name: {"learning_rate": 1e-3, "epochs": 10},
    TRAIN.name: {"learning_rate": 4e-4, "beta": 0.04, "epochs": 10},
}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_HELD_OUT_FRACTION = 0.25
_RLLIB_PROCESSES = (
    "num_env_runners",
    "num_learners",
    "evaluation_num_env_runners",
    "num_aggregator_actors_per_learner",
)
_MOST_ENVIRONMENTS = 16


def _capped(settings: Spec, limits: Mapping[str, int]) -> Spec:
    return settings.model_copy(update={name: min(it, getattr(settings, name) or it) for name, it in limits.items()})


def _scale_service(serve: ServeArgs, most: int) -> ServeArgs:
    """Return the service with no more than `most` replicas, which come and go sooner unless the stack says when."""
    if not isinstance(given := serve.replicas, Replicas):
        return serve.model_copy(update={"replicas": given and min(given, most)})
    usual = Replicas(max=1)
    delays = {name: it for name, it in _SCALING_SECONDS.items() if getattr(given, name) == getattr(usual, name)}
    sizes = {"min": min(given.min, most), "max": min(given.max, most)}
    return serve.model_copy(update={"replicas": given.model_copy(update=sizes | delays)})


def _with_replicas(deployment: Deployment, pools: dict[str, TpuPool], name: str, parameters: int) -> int:
    """Return how many replicas the rehearsal runs. Give their pool, in `pools`, a slice for each."""
    assert deployment.workloads and deployment.workloads.serve
    wanted = min(deployment.workloads.serve.scaling.max, _MOST_REPLICAS)
    count = next((n for n in range(wanted, 1, -1) if memory_needed(parameters, n) <= memory_available()), 1)
    pools[name] = pools[name].model_copy(update={"max_slices": max(count, pools[name].max_slices)})
    return count


def _scale_workloads(workloads: Workloads, model: str | None, sources: Mapping[str, str]) -> Workloads:
    limits = {name: kind.rehearsal_limits for name, kind in workloads.kinds.items() if kind.rehearsal_limits}
    capped = {name: _capped(workloads.declared[name], it) for name, it in limits.items()}
    workloads = workloads.model_copy(update=capped)
    changes: dict[str, Any] = {"model": model}
    for stage, settings in workloads.having(SourceArgs).items():
        source = sources.get(stage, _SHIPPED[stage])
        # The stack's split belongs to the stack's own source, and its columns and encoding to the user's own files.
        own = {"source": source, "split": settings.split if source == settings.source else None}
        own |= {} if stage in sources else dict.fromkeys(("columns", *SavedAs._fields))
        changes[stage] = settings.model_copy(update=own | {"held_out_fraction": _HELD_OUT_FRACTION})
    for stage, tuning in workloads.having(Tuning).items():
        unset = {name: it for name, it in _TUNING_DEFAULTS[stage].items() if not tuning.is_set(name)}
        changes[stage] = _with_capped_sweep(changes.get(stage, tuning).model_copy(update=unset), limits[stage])
    for stage, args in workloads.having(PredictArgs).items():
        source = args.source if args.source and source_kind(args.source) == "local" else None
        if not (source or workloads.sources):
            raise InputError.at(
                args.source, f"a rehearsal does not reach the cloud; set {stage}.source to a local copy"
            )
        changes[stage] = _for_this_machine(args.model_copy(update={"source": source}))
    if rllib := workloads.rllib:
        changes["rllib"] = rllib.model_copy(update={"experiments": tuple(map(_in_one_process, rllib.experiments))})
    return workloads.model_copy(update=changes)


def _with_capped_sweep(settings: Tuning, limits: Mapping[str, int]) -> Tuning:
    if not (isinstance(settings, TrainArgs) and settings.sweep):
        return settings
    grid = {
        name: [min(it, limits[name]) if name in limits else it for it in given] for name, given in settings.grid.items()
    }
    return settings.model_copy(update={"sweep": Sweep(**{name: (*dict.fromkeys(it),) for name, it in grid.items()})})


def _for_this_machine(args: PredictArgs) -> PredictArgs:
    """Return the settings without a judge that is on another machine, and without the figure that needs one."""
    if not (isinstance(args, EvaluateArgs) and args.judge) or urlsplit(args.judge.url).hostname in _THIS_MACHINE:
        return args
    gate = args.gate and args.gate.model_copy(update={"min_win_rate": None})
    return args.model_copy(update={"judge": None, "gate": gate})


def _replaced_numbers(planned: Workloads, scaled: Workloads) -> list[str]:
    """Return a note that names each number which the stack sets and the rehearsal does not use, if there is any."""
    replaced = []
    for stage in (name for name, kind in planned.kinds.items() if kind.rehearsal_limits):
        given = planned.declared[stage].model_dump(by_alias=True, exclude_defaults=True)
        used = scaled.declared[stage].model_dump(by_alias=True)
        numbers = ((key, it) for key, it in given.items() if isinstance(it, int | float) and it != used[key])
        replaced += (f"{stage}.{key} is {used[key]}, not {it}" for key, it in numbers)
    if planned.train and scaled.train and planned.train.grid != scaled.train.grid:
        replaced.append("train.sweep has smaller batches or fewer steps, and trials that are then alike run once")
    if planned.evaluate and scaled.evaluate and planned.evaluate.judge != scaled.evaluate.judge:
        replaced.append("evaluate.judge is not asked, since it is not on this machine")
    return [f"in a rehearsal, {'; '.join(replaced)}"] if replaced else []


def _in_one_process(experiment: ExperimentArgs) -> ExperimentArgs:
    """Return the experiment set to run in one CPU process, with all of its runners' environments, up to a limit."""
    kept = {key: it for key, it in experiment.settings.items() if not key.startswith(("num_gpus", "num_cpus"))}
    runners, each = kept.get("num_env_runners", 1), kept.get("num_envs_per_env_runner", 1)
    if isinstance(runners, int) and isinstance(each, int):
        kept["num_envs_per_env_runner"] = min(max(1, runners) * each, _MOST_ENVIRONMENTS)
    return experiment.model_copy(update={"settings": kept | dict.fromkeys(_RLLIB_PROCESSES, 0)})


def other_hosts(deployment: Deployment, sold_out: Collection[str] = ()) -> list[Hosts]:
    """Return the pools, other than TPU pools, that run the user's own jobs."""
    assert deployment.workloads
    used, pools = pools_in_use(deployment, sold_out), deployment.job_pools
    names = dict.fromkeys(used[job] for job in deployment.workloads.jobs or {} if job in used)
    return [pool for name in names if isinstance(pool := pools[name], Hosts)]


def pools_in_use(deployment: Deployment, sold_out: Collection[str]) -> dict[str, str]:
    """Return the pool that each stage will run on: that of its first offer which is not `sold_out`."""
    workloads = deployment.workloads
    assert workloads
    offers = {stage: deployment.offers_for(workloads.declared[stage]) for stage in workloads.pools}
    left = {stage: [it.name for it in pools if it.offer.name not in sold_out] for stage, pools in offers.items()}
    return {stage: names[0] for stage, names in left.items() if names}


def _emulations(deployment: Deployment, sold_out: Collection[str]) -> list[dict[str, TpuPool]]:
    """Return three ways to emulate the pools in use, from the closest to the planned ones down to one host each."""
    workloads, used = deployment.workloads, pools_in_use(deployment, sold_out)
    assert workloads
    tuning = [name for stage, name in used.items() if workloads.kinds[stage].makes_adapter]

    def emulated(name: str, slices: int, hosts: int) -> TpuPool:
        pool, offers = deployment.job_pools[name], deployment.all_pools[name].offers or None
        if not isinstance(pool, TpuPool):
            stand_in = TpuSliceArgs(topology="2x2", capacity=deployment.all_pools[name].capacity).describe(name)
            return stand_in.model_copy(update={"offers": offers, "is_stand_in": True})
        if pool.shape.hosts > hosts:
            shape = [it for it in pool.shape.chip.shapes if it.hosts <= hosts and it.machine.chips == 4][-1]
            pool = pool.model_copy(update={"shape": shape})
        slices = min(slices, pool.slices_for_a_job[1]) if name in tuning else 1
        sizes = {"min_slices": min(pool.min_slices, slices), "max_slices": slices}
        return pool.model_copy(update=sizes | {"offers": offers})

    sizes = ((_MOST_SLICES, _MOST_HOSTS), (1, _MOST_HOSTS), (1, 1))
    names = [name for stage, name in used.items() if workloads.kinds[stage].uses_model or name in deployment.pools]
    return [{name: emulated(name, *size) for name in names} for size in sizes]


def _unemulated(deployment: Deployment, pools: Mapping[str, TpuPool]) -> dict[str, NodePool]:
    """Return every other pool as one node, so that the launcher still goes through its offers."""
    return {
        name: NodePool(
            name=name,
            machine=pool.machine,
            capacity=pool.capacity,
            min_nodes=0,
            max_nodes=1,
            offers=pool.offers or None,
        )
        for name, pool in deployment.stage_pools.items()
        if name not in pools
    }


def _workers(pools: dict[str, TpuPool]) -> int:
    """Return the number of hosts in the largest pool. Stages take turns, so no more workers run at once."""
    return max((pool.shape.hosts * pool.max_slices for pool in pools.values()), default=1)


def needs_random_model(deployment: Deployment, sold_out: Collection[str] = ()) -> bool:
    """Return whether there are multi-host slices and this machine lacks memory or cores for a real model on each."""
    full, single_slices, _ = _emulations(deployment, sold_out)
    is_short = memory_needed(_DEFAULT_PARAMETERS, _workers(full)) > memory_available()
    return _workers(single_slices) > 1 and (is_short or _workers(full) > (os.cpu_count() or 1))


def scale_down(
    deployment: Deployment,
    parameters: int,
    model: str | None,
    sources: Mapping[str, str],
    sold_out: Collection[str] = (),
) -> tuple[Deployment, list[str]]:
    """Return the deployment to rehearse, and notes on where its pools differ from the planned ones."""
    assert deployment.workloads
    *larger, least = _emulations(deployment, sold_out)
    fitting = (p for p in larger if memory_needed(parameters, _workers(p)) <= memory_available())
    pools, notes = next(fitting, least), []
    workloads = _scale_workloads(deployment.workloads, model, sources)
    if (serve := workloads.serve) and (name := pools_in_use(deployment, sold_out).get(SERVE.name)):
        count = _with_replicas(deployment, pools, name, parameters)
        workloads = workloads.model_copy(update={"serve": _scale_service(serve, count)})
        notes += [f"serve: at most {count} of its {serve.scaling.max} replicas run here"] * (count < serve.scaling.max)
        notes += ["serve.tls is not rehearsed: the service here is plain HTTP, on loopback"] * bool(serve.tls)
    for name, pool in pools.items():
        planned, here = deployment.job_pools[name], f"{pool.max_slices} x {pool.shape.topology}"
        if not isinstance(planned, TpuPool):
            hosts = (
                f"{pool.max_slices} emulated TPU hosts stand" if pool.max_slices > 1 else "one emulated TPU host stands"
            )
            notes.append(f"pool {name}: {hosts} in for its machines")
        elif (planned.shape, planned.slices_for_a_job[1]) != (pool.shape, pool.max_slices):
            notes.append(f"pool {name}: {here} stands in for {planned.max_slices} x {planned.shape.topology}")
    notes += _replaced_numbers(deployment.workloads, workloads)
    if workloads.rllib:
        notes.append("each RLlib experiment runs in one process, on a CPU")
    notes += (
        f"pool {it.name}: one node with {HOST_CPUS} CPUs stands in, and any GPUs are only counted"
        for it in other_hosts(deployment, sold_out)
    )
    described = {"pools": pools, "node_pools": _unemulated(deployment, pools), "workloads": workloads}
    return Deployment(site=deployment.site, code_hash=deployment.code_hash, **described), notes
