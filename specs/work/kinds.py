"""The table of the kinds of stage. A new kind is its settings, its job, a row here and a folder under `workloads/`."""

from collections.abc import Iterator
from typing import Any

from ..base import listed
from ..errors import Problem
from ..hardware.pool import NODE_POOL, NODESET, Claim, Pool
from . import jobs, summaries
from .evaluation import EvaluateArgs
from .own_work import JobArgs
from .settings import ConversationArgs, DataArgs, PredictArgs, ServeArgs
from .stages import RECORD_FILE, Planner, Recipe, StageKind
from .tuning import SftArgs, TrainArgs

HELD_OUT = "held-out split"
"""What a kind requires if it reads the held-out split of `data`, or else that of `sft`."""


def _data(launch: Planner, args: DataArgs) -> Recipe:
    dataset = launch.datasets[DATA.name]
    return Recipe(None, [dataset.revision], {"dataset": dataset, "earlier": launch.earlier})


def _conversations(launch: Planner, args: ConversationArgs) -> Recipe:
    dataset = launch.datasets[SFT.name]
    return Recipe(None, [dataset.revision], {"dataset": dataset})


def _sft(launch: Planner, args: SftArgs) -> Recipe:
    assert launch.preparation
    return Recipe(launch.preparation.key, [], {"data": launch.preparation.job.output, "thinking": args.thinking})


def _train(launch: Planner, args: TrainArgs) -> Recipe:
    data = launch.stages[DATA.name].job
    assert isinstance(data, jobs.DataJob)
    fields = {"data": data.output, "thinking": data.settings.thinking}
    if not (start := launch.runs.get(args.start_from) if args.start_from else launch.adapter):
        return Recipe(launch.keys[DATA.name], [], fields)
    settings = args.model_copy(update={"lora_rank": start.rank, "lora_alpha": start.alpha})
    fields |= {"start": start, "settings": settings}
    return Recipe(launch.keys[DATA.name], [start.key], fields, {start.run: TRAIN.watched})


def _with_adapter(launch: Planner, inputs: list[Any], **fields: Any) -> Recipe:
    """Return the recipe of a stage that uses the adapter, if there is one."""
    reads = {launch.adapter.run: TRAIN.watched} if launch.adapter else {}
    return Recipe(launch.adapter and launch.adapter.key, inputs, {"adapter": launch.adapter, **fields}, reads)


def _predict(launch: Planner, args: PredictArgs) -> Recipe:
    if args.source:
        return _with_adapter(launch, [launch.prompts.get(args.source)], data=None)
    if data := launch.stages.get(DATA.name):
        return _with_adapter(launch, [launch.keys[DATA.name]], data=data.job.output)
    conversations = launch.stages[SFT.name].preparation
    assert conversations
    return _with_adapter(launch, [conversations.key], data=None, conversations=conversations.job.output)


def _evaluate(launch: Planner, args: EvaluateArgs) -> Recipe:
    recipe, earlier = _predict(launch, args), launch.runs.get(args.against or "")
    limits = data.job.settings if (data := launch.stages.get(DATA.name)) else None
    return recipe._replace(
        inputs=[
            *recipe.inputs,
            earlier and earlier.key,
            limits and [limits.max_prompt_tokens, limits.max_reply_tokens],
        ],
        fields=recipe.fields | {"earlier_run": earlier, "pair_limits": limits},
        reads={**recipe.reads, **({earlier.run: TRAIN.watched} if earlier else {})},
    )


def _serve(launch: Planner, args: ServeArgs) -> Recipe:
    assert launch.model
    host, port = launch.address
    pools = (it for name in listed(args.pool) for it in (name, str(launch.pools[name].shape)))
    inputs = [launch.model.name, *pools, *launch.running_as]
    places = {"served": launch.served, "compiled": f"{launch.root}/compiled"}
    recipe = _with_adapter(launch, inputs, host=host, port=port, adapters=launch.adapters, **places)
    rank = jobs.rank_limit([launch.adapter, *(launch.adapters or {}).values()])
    return recipe._replace(lasts_while=[rank])


def _own(launch: Planner, args: JobArgs) -> Recipe:
    runs = {name: (stage.job.output, stage.kind, launch.keys[name]) for name, stage in launch.stages.items()}
    if adapter := launch.adapter:  # With a pinned adapter, a job that follows training gets that one.
        runs[TRAIN.name] = adapter.run, TRAIN, adapter.key
        runs.setdefault(SFT.name, runs[TRAIN.name])
    followed = {name: runs[name] for name in args.after if name in runs}
    keys = {name: name in runs and runs[name][2] for name in args.after}
    inputs = {name: f"{run}/{kind.product}" for name, (run, kind, _) in followed.items() if kind.product}
    reads = {run: kind.watched for run, kind, _ in followed.values() if kind.watched}
    code = args.folder and args.folder.rpartition("/")[2]  # The archive is named by its content.
    return Recipe(None, [code, keys], {"inputs": inputs, "mounts": launch.mounts}, reads)


def claim_for_model(args: object, pool: Pool) -> Claim:
    """Return a claim that grows slice by slice on TPUs. Elsewhere the model is split over all nodes."""
    return pool.claim_growing() if pool.shape else pool.claim_all()


def _claim_to_predict(args: PredictArgs, pool: Pool) -> Claim:
    """Return a claim that grows only as far as there are prompts for. Ray would put all CPU replicas on one node."""
    return pool.claim_growing() if pool.chip else pool.claim_all()


def _claim_to_serve(args: ServeArgs, pool: Pool) -> Claim:
    return pool.claim_all() if pool.kind.has_fabric else Claim(pool, args.scaling.min, args.scaling.max)


def _serving_problems(args: ServeArgs, pool: Pool, has_adapter: bool) -> Iterator[Problem]:
    name, hosts, scaling = pool.name, pool.hosts_per_unit, args.scaling
    if 0 < pool.free < scaling.max:
        room = f"pool {name} has {pool.free} for stages; raise its {pool.kind.size_key}, or lower this"
        yield Problem("replicas", f"needs a {pool.unit} for each of {scaling.max} replicas, and {room}")
    if max(1, scaling.min) < scaling.max and (hosts > 1 or pool.kind.on_slurm):
        cause = "a Slurm job keeps its nodes" if pool.kind.on_slurm else "Ray cannot ask for a slice of several hosts"
        yield Problem("replicas", f"cannot scale on pool {name}, as {cause}; give one number")
    if args.tls and pool.kind.on_slurm:
        yield Problem("tls", f"needs GKE's Gateway, and {name} is a Slurm nodeset; remove this")
    if args.idle_minutes and not pool.shape:
        only = "scaling to zero works only on single-host TPU pools"
        yield Problem("idleMinutes", f"pool {name} has no slice to give back: {only}; remove this")
    elif args.idle_minutes and hosts > 1:
        cause = f"Ray cannot ask for the {hosts} hosts of pool {name} again once they have gone"
        yield Problem("idleMinutes", f"{cause}; serve from a single-host pool, or remove this")
    if has_adapter and hosts > 1:
        cause = f"pool {name} has {hosts} hosts in a slice, and Ray gives an adapter to only one of them"
        *small, largest = (it.topology for it in (pool.shape.chip.shapes if pool.shape else ()) if it.hosts == 1)
        shapes = f"{', '.join(small)} or {largest}" if small else largest
        yield Problem("pool", f"{cause}; add a single-host pool ({shapes}), and serve from that")


def _rllib_problems(args: object, pool: Pool, has_adapter: bool) -> Iterator[Problem]:
    if pool.kind not in (NODE_POOL, NODESET):
        yield Problem("pool", f"RLlib runs on x86 CPUs and GPUs, which {pool.name} lacks; name one of nodePools")


DATA = StageKind(
    "data",
    jobs.DataJob,
    _data,
    not_in_key=frozenset({"source"}),
    defaults_in_key=True,
    product=jobs.PAIRS_FOLDER,  # It is not watched, since its key decides its content.
    rehearsal_limits={"max_pairs": 2000, "max_prompt_tokens": 96, "max_reply_tokens": 48},
    bulky=("samplePrompts",),
    summary=summaries.of_data,
)
_CONVERSATIONS = StageKind(
    "conversations",
    jobs.ConversationsJob,
    _conversations,
    not_in_key=frozenset({"source"}),
    defaults_in_key=True,
    own_settings=lambda args: args.conversations,
    product=jobs.CONVERSATIONS_FOLDER,
)
SFT = StageKind(
    "sft",
    jobs.SftJob,
    _sft,
    not_in_key=frozenset({"pool", "source", "checkpoint_every_steps"}),
    defaults_in_key=True,
    follows=("data",),  # So that faulty pairs are found before any accelerator is paid for.
    prepared_by=_CONVERSATIONS,
    product=jobs.ADAPTER_FOLDER,
    watched=(jobs.ADAPTER_FOLDER,),
    claim=claim_for_model,
    layout="train",
    rehearsal_limits={
        **{"max_conversations": 2000, "max_tokens": 384, "max_held_out_conversations": 12},
        **{"batch_size": 4, "max_steps": 10, "checkpoint_every_steps": 5},
    },
    bulky=("curves", "samplePrompts"),
    summary=summaries.of_sft,
)
TRAIN = StageKind(
    "train",
    jobs.TrainJob,
    _train,
    not_in_key=frozenset({"pool", "checkpoint_every_steps", "start_from"}),  # Any pool gives the same losses.
    defaults_in_key=True,
    follows=("data", "sft"),
    requires=lambda args: ("data",),
    trials=lambda args: args.trials,
    product=jobs.ADAPTER_FOLDER,
    watched=(jobs.ADAPTER_FOLDER,),
    claim=claim_for_model,
    layout="train",
    rehearsal_limits={"batch_size": 4, "max_steps": 10, "checkpoint_every_steps": 5, "max_held_out_pairs": 12},
    bulky=("curves",),
    summary=summaries.of_training,
)
PREDICT = StageKind(
    "predict",
    jobs.PredictJob,
    _predict,
    not_in_key=frozenset({"pool", "source"}),
    defaults_in_key=True,
    follows=("train",),
    requires=lambda args: () if args.source else (HELD_OUT,),
    product=jobs.PREDICTIONS_FILE,
    watched=(jobs.PREDICTIONS_FILE,),
    claim=_claim_to_predict,
    layout="predict",
    rehearsal_limits={"max_prompts": 8, "max_prompt_tokens": 96, "max_reply_tokens": 32},
    bulky=("samples",),
    summary=summaries.of_predictions,
)
EVALUATE = PREDICT._replace(
    name="evaluate",
    job=jobs.EvaluateJob,
    recipe=_evaluate,
    not_in_key=frozenset({"pool", "source", "against", "gate"}),
    unmet=EvaluateArgs.unmet,
    rehearsal_limits={**PREDICT.rehearsal_limits, "max_prompts": 12},
    summary=summaries.of_evaluation,
)
SERVE = StageKind(
    "serve",
    jobs.ServeJob,
    _serve,
    not_in_key=frozenset(
        {"yield_to_jobs", "expose", "tls", "adapter", "adapters", "canary_percent", "min_accuracy", "max_accuracy_drop"}
    ),
    defaults_in_key=True,
    follows=("predict", "evaluate"),
    is_service=True,
    claim=_claim_to_serve,
    pool_problems=_serving_problems,
    layout="serve",
    uses_vllm=True,
    summary=summaries.of_service,
)
RLLIB = StageKind(
    "rllib",
    jobs.RllibJob,
    lambda launch, args: Recipe(None, [launch.ray_version("rllib")]),  # A new RLlib is what these tests are for.
    product=jobs.JUNIT_FILE,
    watched=(jobs.JUNIT_FILE,),
    claim=lambda args, pool: Claim(pool, 1, 1),
    pool_problems=_rllib_problems,
    image="rllib",
    bulky=("experiments",),
    summary=summaries.of_experiments,
)
# The kind of every stage under `jobs`.
OWN = StageKind(
    "own",
    jobs.OwnJob,
    _own,
    not_in_key=frozenset({"pool", "folder", "after"}),
    product=jobs.OUTPUT_FOLDER,
    needs_product=False,
    # It may have its effect elsewhere, so each run of it counts as a new result, by its record.
    watched=(jobs.OUTPUT_FOLDER, RECORD_FILE),
    claim=lambda args, pool: pool.claim_growing(),
    writes_to_mounts=True,
)
KINDS = {kind.name: kind for kind in (DATA, SFT, TRAIN, PREDICT, EVALUATE, SERVE, RLLIB)}
