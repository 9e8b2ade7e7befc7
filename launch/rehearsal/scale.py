"""Scales a deployment down to what a laptop does in minutes."""

from pathlib import Path

from ...specs.architecture import Architecture
from ...specs.deployment import Deployment
from ...specs.tpu import TpuPool, TpuV6eSliceArgs
from ...specs.workloads import DataArgs, TrainArgs, Workloads
from .preflight import memory_available, memory_needed

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Written by a language model for this project: the chosen reply opens with "In short:".
DEFAULT_DATA = Path(__file__).with_name("preferences.jsonl")

MOST_ROWS = 2000
_MOST_HOSTS = 4
_DATA_LIMITS = {"max_pairs": MOST_ROWS, "max_prompt_tokens": 96, "max_reply_tokens": 48}
_TRAIN_LIMITS = {"batch_size": 4, "max_steps": 10, "checkpoint_every_steps": 5, "max_held_out_pairs": 12}
# So few steps need a high rate and a loose hold on the base to show in the replies.
_TRAIN_DEFAULTS = {"learning_rate": 4e-4, "beta": 0.04, "epochs": 10}
_HELD_OUT_FRACTION = 0.25


def _capped(settings: DataArgs | TrainArgs, limits: dict[str, int]) -> dict[str, int]:
    return {name: min(limit, getattr(settings, name) or limit) for name, limit in limits.items()}


def _scale_workloads(workloads: Workloads, model: str, data: str) -> Workloads:
    changes: dict[str, object] = {"model": model}
    if settings := workloads.data:
        # The stack's split belongs to the stack's own source.
        split = settings.split if data == settings.source else None
        own = {"source": data, "split": split, "held_out_fraction": _HELD_OUT_FRACTION}
        changes["data"] = settings.model_copy(update=_capped(settings, _DATA_LIMITS) | own)
    if train := workloads.train:
        unset = {
            name: value for name, value in _TRAIN_DEFAULTS.items() if getattr(train, name) == getattr(TrainArgs(), name)
        }
        changes["train"] = train.model_copy(update=_capped(train, _TRAIN_LIMITS) | unset)
    return workloads.model_copy(update=changes)


def scale_down(
    deployment: Deployment, architecture: Architecture, model: str, data: str, folder: Path
) -> tuple[Deployment, list[str]]:
    """The deployment to rehearse, and notes on where its pools differ from the planned ones."""
    workloads = deployment.workloads
    assert workloads
    pools: dict[str, TpuPool] = {}
    notes = []
    for name in dict.fromkeys(str(stage.pool) for stage in (workloads.train, workloads.serve) if stage):
        pool = deployment.pools[name]
        hosts = pool.shape.hosts
        if hosts > 1 and (hosts > _MOST_HOSTS or memory_needed(architecture, hosts) > memory_available()):
            notes.append(
                f"pool {name}: the {hosts} hosts of a {pool.shape.topology} do not fit here, so a 2x2 stands in"
            )
            pool = TpuV6eSliceArgs(topology="2x2").describe(name)
        pools[name] = pool
    changes = {"pools": pools, "storage": str(folder), "workloads": _scale_workloads(workloads, model, data)}
    return deployment.model_copy(update=changes), notes
