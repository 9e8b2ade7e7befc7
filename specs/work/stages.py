"""What a kind of stage is, and how a stage gets the key that its results are kept under."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic.alias_generators import to_camel

from .. import storage
from ..base import Spec, listed
from ..errors import Problem
from ..hardware.offers import Offer
from ..hardware.pool import Claim, Hosts, Pool
from .jobs import TOKENS_VERSION, Adapter, Backend, Dataset, EarlierPairs, Job, JobPool, Model, ModelJob, Try, TuneJob

RECORD_FILE = "record.json"
_SWEEPS_FOLDER = "sweep"

Reads = Mapping[str, tuple[str, ...]]
"""Paths inside runs, by each run's folder."""


class Recipe(NamedTuple):
    """What a kind of stage works out from the launch's inputs and the earlier stages."""

    before: str | None
    """The key of the run that it builds on."""
    inputs: list[Any]
    """Whatever else decides its result, apart from its settings and the model."""
    fields: dict[str, Any] = {}
    """The fields of its job, apart from the settings, the model, the pool and the backend."""
    reads: Reads = {}
    lasts_while: list[Any] | None = None
    """For a service: what stands for `before` in its second key, which a new run of the same base leaves as it is."""


class StageKind(NamedTuple):
    name: str
    """The name of its setting, and of its folder under `workloads/`."""
    job: type[Job]
    recipe: "Callable[[Planner, Any], Recipe]"
    version: int = 1
    """Raise this when the same settings and inputs give a new result. Nothing else in a release changes the key."""
    not_in_key: frozenset[str] = frozenset({"pool"})
    """The settings that do not change its result."""
    defaults_in_key: bool = False
    """Whether settings at their defaults are hashed too. If so, a new setting must default to None."""
    follows: tuple[str, ...] = ()
    """The kinds that come before it, in a stack that has them."""
    requires: Callable[[Any], tuple[str, ...]] = lambda args: ()
    """Returns the kinds whose results its recipe reads. A stack that lacks one is refused."""
    prepared_by: "StageKind | None" = None
    """The kind of a run that comes first, as part of the same stage. It needs no pool, so no accelerator waits."""
    own_settings: Callable[[Any], Spec] = lambda args: args
    """Returns the part of a stage's settings that this kind takes."""
    trials: Callable[[Any], Sequence[Spec]] = lambda args: ()
    """Returns the settings of each run, if the stage is a sweep."""
    unmet: Callable[[Any, dict[str, Any]], Iterable[str]] = lambda args, result: ()
    """Yields each reason that a result, given the settings, ends the launch."""
    product: str | None = None
    """The path in its run that later stages are given."""
    needs_product: bool = True
    """Whether a run without its product counts as unfinished."""
    watched: tuple[str, ...] = ()
    """The paths in its run whose change makes later stages run again."""
    is_service: bool = False
    claim: Callable[[Any, Pool], Claim] | None = None
    """Returns what the stage takes of its pool. None for a kind that names no pool, and runs on Ray's head."""
    pool_problems: Callable[[Any, Pool, bool], Iterable[Problem]] = lambda args, pool, has_adapter: ()
    """Yields each reason that it cannot run on a pool, at the key of one of its own settings."""
    layout: Literal["train", "predict", "serve"] | None = None
    """How it holds the model in memory, for the check of fit."""
    image: str | None = None
    """The name of its own image, if any. It then runs on one x86 node, as Ray's head, with no workers."""
    uses_vllm: bool = False
    """Whether it takes vLLM's image on a pool that runs vLLM."""
    writes_to_mounts: bool = False
    """Whether its pods get every bucket, to read and to write."""
    rehearsal_limits: Mapping[str, int] = {}
    bulky: tuple[str, ...] = ()
    """The keys of its result that are too large for a launch's status."""
    summary: Callable[[dict[str, Any]], list[str]] = lambda result: [f"{key}: {it}" for key, it in result.items()]

    @property
    def uses_model(self) -> bool:
        return issubclass(self.job, ModelJob)

    @property
    def makes_adapter(self) -> bool:
        return issubclass(self.job, TuneJob)

    def command(self, folder: str) -> list[str]:
        """Return the command that runs the job whose files are in `folder`."""
        return ["python", "-m", f"sliceyard.workloads.{self.name}", folder]


class Stage(NamedTuple):
    name: str
    kind: StageKind
    job: Job
    reads: Reads = {}
    """The files of other runs whose change makes it run again."""
    notes: tuple[str, ...] = ()
    """What the user should know of a result that this stage reuses."""
    replan: "Callable[[], list[Stage]] | None" = None
    """Set if its result decides the keys of later stages. It returns all stages anew."""
    offer: Offer | None = None
    """The offer of its pool to run on. Default: the first."""
    tried: tuple[Try, ...] = ()
    """The offers that it has left for this one."""
    preparation: "Stage | None" = None
    """The run of its kind's `prepared_by`."""
    trials: "tuple[Stage, ...]" = ()
    """The runs of a sweep. Its own job only trains those that are not finished."""

    @property
    def runs(self) -> "tuple[Stage, ...]":
        """List the runs that hold its results."""
        return self.trials or (self,)

    def title_of(self, run: "Stage") -> str:
        """Return the settings that set one of its runs apart from the others, as `learningRate=1e-05, beta=0.1`."""
        others = [it.job.settings for it in self.runs]
        varied = [(name, it) for name, it in run.job.settings if any(getattr(other, name) != it for other in others)]
        return ", ".join(f"{to_camel(name)}={'default' if it is None else it}" for name, it in varied) or "the only one"

    @property
    def key(self) -> str:
        return self.job.output.rpartition("/")[2]

    @property
    def pool(self) -> JobPool | None:
        return getattr(self.job, "pool", None)

    @property
    def products(self) -> list[str]:
        """List the files and folders without which its run is not finished, whatever its record says."""
        return [f"{self.job.output}/{self.kind.product}"] if self.kind.product and self.kind.needs_product else []

    def has_products(self) -> bool:
        return all(storage.locate(product).exists() for product in self.products)

    def with_job(self, **changes: Any) -> "Stage":
        return self._replace(job=self.job.model_copy(update=changes))

    def on(self, pool: JobPool, tpu_backend: Backend) -> "Stage":
        """Return the stage on another pool, with the same key."""
        changes = {"pool": pool, "backend": _backend(pool, tpu_backend)}
        return self.with_job(**{name: it for name, it in changes.items() if name in self.kind.job.model_fields})


def _backend(pool: JobPool | None, tpu_backend: Backend) -> Backend:
    return ("gpu" if pool.gpus_per_host else "cpu") if isinstance(pool, Hosts) else tpu_backend


@dataclass
class Planner:
    """The inputs of a launch, and the stages that have been planned so far. It reads nothing."""

    root: str
    pools: Mapping[str, JobPool]
    backend: Backend
    """Whether the target's TPU slices are real or emulated."""
    address: tuple[str, int]
    """The host and port that a service listens on."""
    running_as: list[Any]
    """The code, images and secrets of the deployment, whose change restarts a service."""
    mounts: dict[str, str]
    ray_version: Callable[[str], str]
    """Returns the Ray version of the named image."""
    model: Model | None = None
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    """The training data of each stage that reads some, by the stage's name."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """A hash of each file of prompts, by its location."""
    runs: Mapping[str, Adapter] = field(default_factory=dict)
    """The adapters of the earlier runs to start from or to compare with, by the names that the settings give."""
    best: str | None = None
    """The key of a sweep's best trial. Until that is known, later stages are planned on the first."""
    adapter: Adapter | None = None
    """The adapter of the pinned run, or of the last stage that makes one."""
    adapters: dict[str, Adapter] | None = None
    """The adapters of the runs in `serve.adapters`."""
    served: str | None = None
    """The file of the stack's traffic."""
    earlier: EarlierPairs | None = None
    """A data run of tokens version 1. If set, pairs are prepared again under a second key: see launch/upgrade.py."""
    retrain: bool = False
    """Whether the later stages' keys follow from that second key."""
    stages: dict[str, Stage] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    """The key that stands for each stage in the keys of later ones."""

    preparation: Stage | None = None
    """The preparation of the stage that is being planned."""

    def add(self, name: str, kind: StageKind, settings: Spec) -> None:
        """Plan one stage, with its preparation and its trials if it has any."""
        first = kind.prepared_by
        self.preparation = first and self._plan(name, first, first.own_settings(settings), first.name)
        trials = tuple(self._plan(name, kind, it, name) for it in kind.trials(settings))
        if trials:
            run = next((it for it in trials if it.key == self.best), trials[0])
            folder = run_folder(self.root, _SWEEPS_FOLDER, _hashed(" ".join(it.key for it in trials)))
            self.keys[name], stage = run.key, run.with_job(output=folder)
        else:
            stage = run = self._plan(name, kind, settings, name)
        self.stages[name] = stage._replace(preparation=self.preparation, trials=trials)
        if isinstance(run.job, TuneJob):
            self.adapter = run.job.product

    def _plan(self, name: str, kind: StageKind, settings: Spec, folder: str) -> Stage:
        """Return one run. A setting at None is left out of its key, so that new settings change no key."""
        recipe, model = kind.recipe(self, settings), self.model if kind.uses_model else None
        decisive = settings.model_dump(
            mode="json", exclude={*kind.not_in_key}, exclude_none=True, exclude_defaults=not kind.defaults_in_key
        )
        identity = [name, kind.version, decisive, model and model.revision, recipe.before, recipe.inputs]
        self.keys[name] = key = _hashed(json.dumps(identity, sort_keys=True))
        if recipe.fields.get("earlier"):
            key = second_key(key)
            self.keys[name] = key if self.retrain else self.keys[name]
        pool = next(map(self.pools.get, listed(getattr(settings, "pool", None))), None)
        backend = _backend(pool, self.backend)
        common = {"model": model, "tokens_version": TOKENS_VERSION, "pool": pool, "backend": backend}
        fields = {key: it for key, it in common.items() if key in kind.job.model_fields} | recipe.fields
        if recipe.lasts_while:
            fields["service"] = _hashed(json.dumps([*identity[:4], recipe.lasts_while, recipe.inputs], sort_keys=True))
        job = kind.job.model_validate({"output": run_folder(self.root, folder, key), "settings": settings, **fields})
        return Stage(name, kind, job, recipe.reads)


def second_key(data_key: str) -> str:
    """Return the key under which pairs are prepared again, if those under `data_key` have tokens of version 1."""
    return _hashed(f"{data_key} tokens {TOKENS_VERSION}")


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def run_folder(root: str, stage: str, key: str) -> str:
    return f"{root}/runs/{stage}/{key}"
