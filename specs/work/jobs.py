"""What the launcher and a job tell each other, through two files in the attempt's folder."""

# Jobs are frozen, so each may narrow the type of `settings`.
# pyright: reportIncompatibleVariableOverride=false

from datetime import datetime
from typing import Any, Literal

from ..base import Spec
from ..errors import InputError, Problem, WorkError
from ..hardware.pool import Hosts
from ..hardware.tpu import TpuPool
from .evaluation import BASE, EARLIER, EvaluateArgs
from .own_work import JobArgs, RllibArgs
from .service_settings import TUNED
from .settings import ConversationArgs, DataArgs, PredictArgs, ServeArgs, SourceArgs
from .tuning import SftArgs, TrainArgs, Tuning

JOB_FILE = "job.json"
REPORT_FILE = "report.json"
# The launcher writes this before it gives an attempt up. From then on the attempt may not start.
LEFT_FILE = "left.json"
CHECKPOINTS_FOLDER = "checkpoints"
PAIRS_FOLDER, CONVERSATIONS_FOLDER = "pairs", "conversations"
ADAPTER_FOLDER = f"adapters/{TUNED}"
PREDICTIONS_FILE = "predictions.jsonl"
OUTPUT_FOLDER = "output"
TABLE_FILE, JUNIT_FILE = "results.md", "junit.xml"
SERVE_PORT = 8000
# The Kubernetes Service in front of the model. The launcher points it at the RayService that has answered.
MODEL_SERVICE = "model"
# The longest that a request waits for the model. Waking one, or a long reply, takes many minutes.
REPLY_SECONDS = 3600
API_KEY_ENV, JUDGE_KEY_ENV = "SLICEYARD_API_KEY", "SLICEYARD_JUDGE_API_KEY"
TOKENS_VERSION = 2
SAME_AS_EARLIER = "sameAsEarlier"

Backend = Literal["tpu", "gpu", "cpu"]
TryOutcome = Literal["skipped", "unavailable", "preempted"]
JobPool = TpuPool | Hosts


def url_in_cluster(namespace: str) -> str:
    return f"http://{MODEL_SERVICE}.{namespace}.svc:{SERVE_PORT}/v1"


class Model(Spec):
    name: str
    """The name that it is served under."""
    source: str
    """A Hub name, a folder or a `gs://` folder."""
    revision: str
    """The Hub commit, or a hash of the folder."""

    @property
    def tuned_name(self) -> str:
        return f"{self.name}:{TUNED}"


class Dataset(Spec):
    source: str
    revision: str
    """The Hub commit, or a hash of the files."""
    files: tuple[str, ...]
    """Paths inside the Hub dataset, or else full paths or URLs."""
    notes: tuple[str, ...] | None = None
    """Notes on the files that were left out and why, and on any missing shards. No run's key depends on them."""


class Adapter(Spec):
    folder: str
    """The adapter's folder, in PEFT's format."""
    rank: int
    thinking: bool | None = None
    """The `data.thinking` that it was trained with."""
    tokens_version: int | None = None
    """The `tokens_version` of the job that trained it."""
    alpha: float | None = None
    reference: str | None = None
    """The folder of the adapter that its training started from, and against which its rewards are measured."""

    @classmethod
    def of_run(
        cls, run: str, rank: int, thinking: bool | None = None, tokens_version: int | None = None, **more: Any
    ) -> "Adapter":
        return cls(
            folder=f"{run}/{ADAPTER_FOLDER}", rank=rank, thinking=thinking, tokens_version=tokens_version, **more
        )

    @property
    def key(self) -> str:
        """Return the name of the run that made the adapter."""
        return self.run.rpartition("/")[2]

    @property
    def run(self) -> str:
        """Return the folder of the run that made the adapter."""
        return self.folder.removesuffix(f"/{ADAPTER_FOLDER}")


class Job(Spec):
    output: str
    """The run's folder."""
    settings: Any


class ModelJob(Job):
    model: Model
    tokens_version: int | None = None
    """The version of the tokenization. None is version 1, which tokenized a reply apart from its prompt."""


class EarlierPairs(Spec):
    """A data run of tokens version 1, with the same settings and inputs as the run that is compared with it."""

    folder: str
    made_at: datetime | None = None


class SourceJob(ModelJob):
    settings: SourceArgs
    dataset: Dataset
    earlier: EarlierPairs | None = None
    """A run to compare with. The result's `sameAsEarlier` says whether the tokens match, or is null if it is gone."""


class ConversationsJob(SourceJob):
    settings: ConversationArgs


class DataJob(SourceJob):
    settings: DataArgs


class TuneJob(ModelJob):
    settings: Tuning
    pool: JobPool
    backend: Backend
    data: str
    """The folder of the data run."""
    thinking: bool | None = None
    """That run's `thinking`. It is kept here, since the adapter outlives the data."""
    start: Adapter | None = None
    """The adapter to go on tuning. Without one, a new adapter is drawn."""

    @property
    def product(self) -> Adapter:
        rank, more = self.settings.lora_rank, {"alpha": self.settings.lora_alpha}
        reference = self.start and self.start.folder
        return Adapter.of_run(self.output, rank, self.thinking, self.tokens_version, reference=reference, **more)


class SftJob(TuneJob):
    settings: SftArgs


class Trial(Spec):
    output: str
    settings: TrainArgs
    attempt: str
    """The folder for its report."""
    title: str


class TrainJob(TuneJob):
    settings: TrainArgs
    rival: Adapter | None = None
    """The adapter that is being served. It is scored on this run's held-out pairs too, and changes nothing else."""
    trials: tuple[Trial, ...] | None = None
    """For a sweep: the runs to train in turn. The job itself then trains nothing."""

    def of_trial(self, trial: Trial) -> "TrainJob":
        return self.model_copy(update={"output": trial.output, "settings": trial.settings, "trials": None})


class PredictJob(ModelJob):
    settings: PredictArgs
    pool: JobPool
    backend: Backend
    adapter: Adapter | None
    data: str | None
    """The folder of the data run, if the prompts are its held-out ones."""
    conversations: str | None = None
    """The same for prompts that are held-out conversations."""

    @property
    def models(self) -> dict[str, Adapter | None]:
        """Return the adapter of each model that replies, by the name of its replies."""
        return {BASE: None} | ({TUNED: self.adapter} if self.adapter else {})


class EvaluateJob(PredictJob):
    settings: EvaluateArgs
    earlier_run: Adapter | None = None
    pair_limits: DataArgs | None = None
    """The settings by which pairs are cut for scoring, so that they are scored as in training."""

    @property
    def models(self) -> dict[str, Adapter | None]:
        return super().models | ({EARLIER: self.earlier_run} if self.earlier_run else {})


class ServeJob(ModelJob):
    settings: ServeArgs
    pool: JobPool
    backend: Backend
    adapter: Adapter | None
    """The adapter of the launch that started it. `served` says which ones answer now."""
    host: str
    port: int
    adapters: dict[str, Adapter] | None = None
    """The adapters of `serve.adapters`, at that launch."""
    service: str | None = None
    """A key that leaves the adapters out. A running service with this key can take over any job that has it."""
    served: str | None = None
    """The file of the stack's traffic. Without it, the service keeps the adapters above."""
    compiled: str | None = None
    """The folder in which replicas keep their compiled programs."""

    @property
    def service_key(self) -> str:
        return self.service or self.output.rpartition("/")[2]

    @property
    def max_rank(self) -> int:
        return rank_limit([self.adapter, *(self.adapters or {}).values()])

    @property
    def uses_vllm(self) -> bool:
        return bool(self.pool.runs_vllm) if isinstance(self.pool, Hosts) else self.backend == "tpu"


def rank_limit(adapters: list[Adapter | None]) -> int:
    """Return the highest rank that a service which starts with these adapters can load later, or 0 without any."""
    most = max((it.rank for it in adapters if it), default=0)
    return most and service_rank(most)


def service_rank(rank: int) -> int:
    """Return the least of vLLM's limits that holds `rank`. It starts at 64, so that most later runs fit too."""
    return next(limit for limit in (64, 128, 256, 320, 512) if limit >= rank)


def adapter_slots(named: int) -> int:
    """Return how many adapters vLLM puts in one batch: the live one, a canary and the named ones, up to four."""
    return min(4, 2 + named)


class RllibJob(Job):
    settings: RllibArgs
    pool: JobPool | None


class OwnJob(Job):
    settings: JobArgs
    """The job's settings, with `folder` pointing to a zip file in the storage."""
    pool: JobPool | None
    inputs: dict[str, str]
    """The location of the results of each stage that it runs after."""
    mounts: dict[str, str]
    """The path at which each bucket is mounted in a pod, by the bucket's URL."""


class Try(Spec):
    """An offer that a stage left, and why."""

    pool: str
    offer: str
    """The name of the offer's node pools."""
    terms: str
    """Its capacity and zone."""
    outcome: TryOutcome
    reason: str
    at: datetime
    waited_seconds: float = 0

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self.waited_seconds), 60)
        waited = f"after {minutes} min" if minutes else f"after {seconds} s"
        what = {"skipped": "skipped", "unavailable": f"left {waited}", "preempted": f"preempted, and left {waited}"}
        return f"{self.at:%Y-%m-%d %H:%M} UTC {self.pool} ({self.terms}), {what[self.outcome]}: {self.reason}"


class Progress(Spec):
    message: str
    is_waiting: bool = False
    """Whether the job is waiting for machines, which has a time limit of its own."""
    step: int | None = None
    steps: int | None = None
    loss: float | None = None
    chip_tokens_per_second: float | None = None
    share_of_peak: float | None = None
    trial: str | None = None
    """Which trial of a sweep this is about, as `trial 2 of 4`."""
    tried: tuple[Try, ...] | None = None
    """Set when the stage goes to an offer or leaves one: all that it has left so far."""

    def __str__(self) -> str:
        text = self.message if self.loss is None else f"step {self.step}/{self.steps}, loss {self.loss:.4f}"
        return f"{self.trial}: {text}" if self.trial else text


class DivergedError(WorkError):
    """A loss is not finite. That is the fault of one run's settings, so a sweep goes on."""


class Report(Spec):
    """A job's state, which it rewrites as it runs. The last one has a result, problems or an error."""

    progress: Progress | None = None
    is_serving: bool = False
    result: dict[str, Any] | None = None
    problems: tuple[Problem, ...] = ()
    """What is wrong with the user's input."""
    error: str | None = None
    has_diverged: bool | None = None

    @classmethod
    def of_error(cls, error: InputError | WorkError) -> "Report":
        if isinstance(error, InputError):
            return cls(problems=tuple(error.problems))
        return cls(error=str(error), has_diverged=isinstance(error, DivergedError) or None)

    def raise_if_failed(self) -> None:
        if self.problems:
            raise InputError(self.problems)
        if self.error:
            raise (DivergedError if self.has_diverged else WorkError)(self.error)

    @property
    def is_waiting(self) -> bool:
        return bool(self.progress and self.progress.is_waiting)

    @property
    def is_final(self) -> bool:
        return self.result is not None or bool(self.problems) or self.error is not None
