"""A stack's `workloads` section: its stages, their order, and what they need of each other."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field, field_validator
from pydantic.alias_generators import to_camel

from ..base import Count, Positive, Spec, Text, listed
from ..errors import Problem, show, suggest
from ..hardware.pool import SYSTEM_POOL, Claim, Pool
from .evaluation import EvaluateArgs
from .kinds import DATA, HELD_OUT, KINDS, OWN, SERVE, SFT
from .own_work import JobArgs, RllibArgs
from .service_settings import Tls
from .settings import BUCKET_URL, DataArgs, PredictArgs, ServeArgs, SourceArgs, check_source
from .stages import StageKind
from .tuning import SftArgs, TrainArgs

_OFFER_WAIT_MINUTES = 15
A = TypeVar("A", bound=Spec)


class HeadSize(Spec):
    cpus: Annotated[Count, Field(le=256)] = 4
    """The number of CPUs of the head. The `data` stage tokenizes on them."""
    memory_gb: Annotated[Count, Field(ge=4, le=4096)] = 16
    """The memory of the head, in GiB."""


class Workloads(Spec):
    model: Text | None = None
    """A Hub model (`owner/name`), a folder or `gs://`, of [a family that is supported](models.md#families).
    Only `rllib` and `jobs` do without it."""
    bucket: str | None = None
    """The key of the bucket that holds the runs. Default: the stack's only bucket."""
    data: DataArgs | None = None
    """Prepare preference pairs."""
    sft: SftArgs | None = None
    """Tune a LoRA adapter on the assistant's turns of conversations."""
    train: TrainArgs | None = None
    """Tune a LoRA adapter on the pairs with DPO. It starts from the adapter of `sft`, if there is one."""
    predict: PredictArgs | None = None
    """Write the base and the tuned model's replies to many prompts."""
    evaluate: EvaluateArgs | None = None
    """Compare the tuned model with the base model and an earlier run, and keep a bad one from being served."""
    serve: ServeArgs | None = None
    """Serve both models behind an OpenAI API."""
    rllib: RllibArgs | None = None
    """Run RLlib experiments as regression tests: the stage fails unless every experiment learns."""
    jobs: Annotated[dict[str, JobArgs], Field(max_length=50)] | None = None
    """Your own stages, by name."""
    head: HeadSize | None = None
    """The size of each stage's Ray head, on GKE's system pool, from its next start. Default: 4 CPUs and 16 GiB."""
    grant_sources: bool | None = None
    """Give the stack's accounts read access to each other bucket that `model` or a `source` is in. Turn it off for a
    public bucket, or one whose policy you may not change. Default: true."""
    capacity_wait_minutes: Positive = 240
    """How long a stage may wait for its machines, over all its offers."""
    offer_wait_minutes: Positive | None = None
    """How long a stage waits at one offer before it [falls back](fallback.md) to the next. Default: 15."""
    stall_minutes: Positive = 45
    """How long a stage that has its machines may go without progress."""

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str | None) -> str | None:
        return model and check_source(model)

    @property
    def minutes_at_an_offer(self) -> float:
        return self.offer_wait_minutes or _OFFER_WAIT_MINUTES

    @property
    def pinned_run(self) -> str | None:
        return self.serve.adapter if self.serve else None

    @property
    def tls(self) -> Tls | None:
        return self.serve and self.serve.tls

    @property
    def source_buckets(self) -> list[str]:
        """List the buckets that the model, the training data and the prompts are read from."""
        sources = (self.model, *(getattr(args, "source", None) for args in self.declared.values()))
        return sorted({found[1] for source in sources if source and (found := BUCKET_URL.match(source))})

    def having(self, settings: type[A]) -> dict[str, A]:
        """Return the settings of the declared stages that are of this class, by each stage's name."""
        return {name: args for name, args in self.declared.items() if isinstance(args, settings)}

    @property
    def sources(self) -> dict[str, SourceArgs]:
        """Return the settings of each stage that runs and reads training data."""
        return {name: args for name, args in self.having(SourceArgs).items() if name in self.stages}

    @property
    def has_tuned(self) -> bool:
        """Return whether there is a run to serve as `MODEL:tuned`."""
        return bool(self.pinned_run) or any(kind.makes_adapter for kind in self.kinds.values())

    @property
    def has_adapter(self) -> bool:
        return self.has_tuned or bool(self.serve and self.serve.adapters)

    @property
    def declared(self) -> dict[str, Any]:
        """Return the settings of each stage by its name, whether or not it runs."""
        built_in = {name: args for name in KINDS if (args := getattr(self, name))}
        return {**built_in, **dict(sorted((self.jobs or {}).items()))}

    @property
    def kinds(self) -> dict[str, StageKind]:
        """Return the kind of each declared stage. A user's job may have the name of a kind that came after it."""
        return {name: OWN if name in (self.jobs or {}) else KINDS[name] for name in self.declared}

    @property
    def stages(self) -> list[str]:
        """List the stages that run, in order. With a pinned adapter, nothing is trained, nor data prepared for that."""
        kinds = self.kinds
        unneeded = [name for name, kind in kinds.items() if kind.makes_adapter and self.pinned_run]
        unneeded += [SFT.name] if self.sft and self.train and self.train.start_from else []
        if self.pinned_run and not any(DATA.name in self._requires(name) for name in kinds if name not in unneeded):
            unneeded.append(DATA.name)
        # The service keeps its machines, so it starts as late as it can.
        waits = {stage: self.needs(stage) for stage in kinds if stage not in unneeded}
        last = [stage for stage in waits if SERVE.name in (stage, *waits[stage])]
        return sorted(waits, key=lambda it: (it in last, not kinds[it].uses_model, len(waits[it])))

    def _requires(self, stage: str) -> list[str]:
        held_out = SFT.name if self.sft and not self.data else DATA.name
        return [held_out if it == HELD_OUT else it for it in self.kinds[stage].requires(self.declared[stage])]

    @property
    def uses_model(self) -> bool:
        return any(kind.uses_model for kind in self.kinds.values())

    def needs(self, stage: str) -> set[str]:
        """Return the stages that must have finished before this one, if the stack has them."""
        found, unseen, jobs = set(), [stage], self.jobs or {}
        while unseen:
            name = unseen.pop()
            before = jobs[name].after if name in jobs else self._follows(name)
            unseen += set(before) - found
            found.update(before)
        return found

    def _follows(self, kind: str) -> set[str]:
        """Return the kinds before this one. A user's job that has the name of one does not take its place."""
        before = KINDS.get(kind, OWN).follows
        return {it for name in before for it in (self._follows(name) if name in (self.jobs or {}) else [name])}

    def path_of(self, stage: str) -> str:
        return f"jobs.{stage}" if stage in (self.jobs or {}) else stage

    @property
    def pools(self) -> dict[str, tuple[str, ...]]:
        """Return the names of the pools of each stage that runs on one, best first."""
        declared, kinds = self.declared, self.kinds
        pools = {stage: declared[stage].pool for stage in self.stages if kinds[stage].claim}
        return {stage: listed(pool) for stage, pool in pools.items() if pool != SYSTEM_POOL or kinds[stage] is not OWN}

    def claims(self, pools: Mapping[str, Pool]) -> list[tuple[str, Claim]]:
        """List what each stage would take of each of its pools. A pool that is not among `pools` is left out."""
        declared, kinds = self.declared, self.kinds
        named = ((stage, kinds[stage].claim, pools.get(it)) for stage, names in self.pools.items() for it in names)
        return [(stage, claim(declared[stage], pool)) for stage, claim, pool in named if claim and pool]

    def pool_setting(self, stage: str, pool: str) -> str:
        """Return the path at which a stage names a pool, as `train.pool` or `train.pool[1]`."""
        names = listed(self.declared[stage].pool)
        return f"{self.path_of(stage)}.pool" + (f"[{names.index(pool)}]" if len(names) > 1 else "")

    def problems(self) -> Iterator[Problem]:
        """Yield a problem for each missing or circular dependency of a stage, and for settings that conflict."""
        for name in self.stages:
            for missing in (it for it in self._requires(name) if it not in self.stages):
                if name in self.having(PredictArgs):
                    yield Problem(f"{name}.source", "is required, since there is no `data` with a held-out split")
                else:
                    yield Problem(missing, f"must run, since `{name}` reads its result")
        for stage, own in self._own_problems():
            yield from (Problem(f"{stage}.{key}", message) for key, message in own)
        if self.uses_model and not self.model:
            yield Problem("model", "is required")
        jobs, declared = self.jobs or {}, self.declared
        for name, job in jobs.items():
            if name in KINDS and getattr(self, name):
                yield Problem(f"jobs.{name}", f"has the name of the stack's `{name}` stage; rename it")
            for stage in job.after:
                if stage not in declared:
                    yield Problem(f"jobs.{name}.after", f"{show(stage)} is not a stage; {suggest(stage, declared)}")
        try:
            graphlib.TopologicalSorter({name: job.after for name, job in jobs.items()}).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield Problem(f"jobs.{circle[0]}.after", f"goes in a circle ({' after '.join(circle)}); remove a link")

    def _own_problems(self) -> Iterator[tuple[str, Iterable[tuple[str, str]]]]:
        """Yield stages, each with the problems that its own settings have in this stack."""
        for name, args in self.having(PredictArgs).items():
            unused = [setting for setting, value in args.saved_as._asdict().items() if value and not args.source]
            yield name, [(it, f"applies to a file of prompts; set {name}.source, or remove this") for it in unused]
        if self.sft and self.train and not self.train.start_from:
            yield "train", self.train.other_shapes("`sft`", self.sft.lora_rank, self.sft.lora_alpha)
        if self.evaluate:
            yield "evaluate", self.evaluate.problems(has_tuned=self.has_tuned, has_pairs=bool(self.data))
        if self.serve:
            yield "serve", self.serve.problems(has_tuned=self.has_tuned)
            if self.sft and not (self.train or self.pinned_run):
                limits = {"minAccuracy": self.serve.min_accuracy, "maxAccuracyDrop": self.serve.max_accuracy_drop}
                cause = "needs the accuracy that `train` measures; to judge the result of `sft`, use evaluate.gate"
                yield "serve", [(key, cause) for key, limit in limits.items() if limit is not None]

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each setting that another one overrules."""
        if self.pinned_run and (self.train or self.sft):
            yield f"serve.adapter pins run {self.pinned_run}, so nothing is trained"
        elif self.sft and self.train and self.train.start_from:
            yield f"train.startFrom names run {self.train.start_from}, so `sft` does not run"
        elif self.sft and self.train and self.data and self.sft.thinking != self.data.thinking:
            yield "sft.thinking and data.thinking differ, so the two stages may end their prompts differently"
        for name in filter(self.train.is_set, self.train.grid) if self.train else ():
            yield f"train.{to_camel(name)} is not used, since train.sweep gives its values"
        for trial in (self.train.trials or [self.train]) if self.train else ():
            if trial.loss in ("normalized", "simpo") and trial.beta < 1:
                yield f"train.beta is {trial.beta:g}, and the loss {trial.loss} usually needs 2 or more"
                break
