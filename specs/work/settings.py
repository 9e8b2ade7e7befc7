"""Settings of the stages that use a model: which data to read, and how to predict and serve."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, Field, field_validator, model_validator

from ..base import Count, Number, Positive, Spec, Text, one_or_list
from ..errors import Problem, show
from .columns import ConversationColumns, DataColumns
from .model_table import with_owner
from .service_settings import NamedRuns, Replicas, ReplicasSetting, RunName, Tls

DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".feather", ".csv", ".tsv", ".xlsx", ".xlsm")
_MOST_REQUESTS, _TARGET_REQUESTS = 256, 16
_HUB_NAME = re.compile(r"[A-Za-z0-9][-\w.]*/\w[-\w.]*", re.ASCII)
BUCKET_URL = re.compile(r"gs://([a-z0-9][-_.a-z0-9]{1,220}[a-z0-9])(/|\Z)")


def source_kind(source: str) -> Literal["bucket", "hub", "local"]:
    """Classify a source by spelling alone, so that it means the same everywhere: a folder `a/b` is written `./a/b`."""
    if source.startswith("gs://"):
        return "bucket"
    is_file = source.lower().endswith((*DATA_SUFFIXES, ".gz", ".txt"))
    return "hub" if _HUB_NAME.fullmatch(source) and not is_file else "local"


def absolute_source(source: str, root: Path = Path()) -> str:
    """Return `source` with a local path made absolute. Raise ValueError if it is malformed or the path is missing."""
    if source_kind(check_source(source)) != "local":
        return source
    with contextlib.suppress(OSError, RuntimeError):
        if (location := (root / Path(source).expanduser()).resolve()).exists():
            return str(location)
    other = "" if source.lower().endswith(DATA_SUFFIXES) else ", nor a Hub name (owner/name)"
    other += f"; did you mean {name}?" if (name := with_owner(source)) else ""
    raise ValueError(f"{show(source)} is not in {root.absolute()}{other}")


def check_source(source: str) -> str:
    if "://" in source and not source.startswith("gs://"):
        raise ValueError(f"{show(source)} cannot be read; give a Hub name (owner/name), a path or gs://")
    if source.startswith("gs://") and not BUCKET_URL.match(source):
        raise ValueError(f"{show(source)} does not start with a bucket's name; write gs://BUCKET/PATH, in lower case")
    return source


def _check_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name, errors="surrogateescape").read()
    except (LookupError, ValueError):
        raise ValueError(f"{show(name)} is not a text encoding; give one such as utf-8, cp1252 or shift_jis") from None
    return name


Encoding = Annotated[Text, AfterValidator(_check_encoding)]
MAX_POOLS = 64
PoolNames = Annotated[str | tuple[str, ...], *one_or_list(Annotated[str, Field(min_length=1)], MAX_POOLS)]


class SavedAs(NamedTuple):
    """A file's encoding and sheet, as the user gives them. What is None is detected."""

    encoding: str | None = None
    sheet: str | None = None


DETECTED = SavedAs()


class SourceArgs(Spec):
    """Where training data is, and how to read it."""

    USUAL_SPLIT: ClassVar[str]
    """What Hub datasets call the split that has this kind of data."""

    source: Text
    """A Hub dataset (`owner/name`), a file, a folder or `gs://`. Paths start at the project's folder. Write a folder
    `a/b` as `./a/b`."""
    split: Text | None = None
    """Which files of a dataset or folder to read. Default: [the training split](formats.md#the-training-split)."""
    encoding: Encoding | None = None
    """The encoding of text files, as `utf-8`, `cp1252` or `shift_jis`. Default: detected."""
    sheet: Text | None = None
    """The sheet to read of each Excel workbook. Default: every visible one that holds training data."""
    held_out_fraction: Annotated[Number, Field(gt=0, le=0.5)] = 0.02
    """The share of prompts kept out of training, to measure the result on. At least one prompt is kept out."""
    thinking: bool | None = None
    """Switch the model's thinking on or off, if its chat template has a switch, as Qwen3's does. Later stages follow
    this. Default: the template's own."""

    _source = field_validator("source")(check_source)

    @property
    def saved_as(self) -> SavedAs:
        return SavedAs(self.encoding, self.sheet)

    @property
    def max_rows(self) -> int | None:
        raise NotImplementedError


class DataArgs(SourceArgs):
    USUAL_SPLIT = "train_prefs"

    columns: DataColumns | None = None
    """Where each part of a pair is, as a column's name or a path into one, such as `answers.0.text`. What is left out
    is detected."""
    max_pairs: Count | None = None
    """Read no more rows than this. Default: all."""
    max_prompt_tokens: Annotated[Count, Field(ge=16, le=131072)] = 512
    """The most tokens in a prompt. A longer one keeps its start token and its end."""
    max_reply_tokens: Annotated[Count, Field(ge=2, le=131072)] = 512
    """The most tokens in a reply. A longer one keeps its start, and does not get the end-of-turn token."""

    @property
    def max_rows(self) -> int | None:
        return self.max_pairs


class ConversationArgs(SourceArgs):
    USUAL_SPLIT = "train_sft"

    columns: ConversationColumns | None = None
    """Where each part of a conversation is, as a column's name or a path into one. What is left out is detected."""
    max_conversations: Count | None = None
    """Read no more rows than this. Default: all."""
    max_tokens: Annotated[Count, Field(ge=16, le=131072)] = 2048
    """The most tokens in a conversation. A longer one keeps its start."""

    @property
    def max_rows(self) -> int | None:
        return self.max_conversations


class PredictArgs(Spec):
    TO_SHORTEN: ClassVar[str] = "lower predict.batchSize"

    pool: PoolNames | None = None
    """A pool from `tpuSlices`, `nodePools`, `a4xMaxPools` or `slurm.nodesets`, or a list to [fall back](fallback.md)
    through, best first. Default: the stack's only pool."""
    source: Text | None = None
    """A file of prompts: a path or `gs://`. Default: the held-out split."""
    encoding: Encoding | None = None
    """The encoding of `source`, if it is text, as `utf-8`, `cp1252` or `shift_jis`. Default: detected."""
    sheet: Text | None = None
    """The sheet to read of `source`, if it is an Excel workbook. Default: every visible one but a test split."""
    max_prompts: Count | None = None
    """Read no more rows than this. Default: all."""
    max_prompt_tokens: Annotated[Count, Field(ge=16, le=131072)] = 1024
    """The most tokens in a prompt. A longer one keeps its start token and its end."""
    max_reply_tokens: Annotated[Count, Field(le=131072)] = 256
    """The most tokens in a reply. This and `maxPromptTokens` are cut to fit the model."""
    batch_size: Annotated[Count, Field(le=1024)] = 32
    """The number of replies that each copy of the model writes at once."""
    thinking: bool | None = None
    """Switch the model's thinking on or off. Default: as the adapter was trained."""

    @field_validator("source")
    @classmethod
    def _check_file(cls, source: str | None) -> str | None:
        if source and (source_kind(source) == "hub" or ("://" in source and source_kind(source) != "bucket")):
            raise ValueError(f"{show(source)} is not a file; give a path, as ./PATH, or gs://")
        return source and check_source(source)

    @property
    def saved_as(self) -> SavedAs:
        return SavedAs(self.encoding, self.sheet)


class ServeArgs(Spec):
    TO_SHORTEN: ClassVar[str] = "lower serve.maxModelTokens"

    pool: PoolNames | None = None
    """A pool from `tpuSlices`, `nodePools`, `a4xMaxPools` or `slurm.nodesets`, or a list to [fall back](fallback.md)
    through, best first. Default: the stack's only pool."""
    max_model_tokens: Annotated[Count, Field(ge=64, le=1048576)] = 4096
    """The most tokens in a prompt and its reply together."""
    yield_to_jobs: bool = False
    """Let a job stop the service when the pool has no other slice or node, or to train on all nodes. It comes back
    afterwards."""
    replicas: ReplicasSetting | None = None
    """The number of copies of the model, each on a slice or node of its own, or `{min, max}` to scale with the load.
    Default: 1."""
    max_requests: Annotated[Count, Field(le=4096)] | None = None
    """The most requests in progress for each replica. Further ones get status 429 at once. Default: 256."""
    idle_minutes: Positive | None = None
    """Release the slice after this long without a request. The next request waits for a new one. Single-host TPU pools
    only. Default: never."""
    expose: Literal["cluster", "internal"] = "cluster"
    """`internal` gives the model a fixed private address in the cluster's VPC and region. `tls` implies it."""
    tls: Tls | None = None
    """Serve that address over HTTPS, through GKE's Gateway."""
    adapter: RunName | None = None
    """Serve this earlier run, as `sliceyard runs` names it, and train nothing. Quote one that looks like a number.
    Default: the run just trained."""
    adapters: NamedRuns | None = None
    """Further runs to serve on the same base, each as `MODEL:NAME`."""
    canary_percent: Annotated[Positive, Field(lt=100)] | None = None
    """Give a new run this share of the requests for `MODEL:tuned`, until `sliceyard promote`. Default: all at once."""
    max_accuracy_drop: Annotated[Number, Field(ge=0, le=1)] | None = None
    """How far a new run's accuracy may be below the served one's, on the same pairs. 1 lets any run through.
    Default: 0."""
    min_accuracy: Annotated[Number, Field(ge=0, le=1)] | None = None
    """Do not serve an adapter whose held-out accuracy is below this. What is being served stays."""
    thinking: bool | None = None
    """Switch the model's thinking on or off. A request may say otherwise. Default: as the adapter was trained."""

    @model_validator(mode="before")
    @classmethod
    def _imply_address(cls, given: Any) -> Any:
        has_tls = isinstance(given, dict) and given.get("tls") is not None
        return {"expose": "internal"} | given if has_tls else given

    @property
    def scaling(self) -> Replicas:
        """Return the replicas with all defaults filled in. A service that may go idle has a `min` of 0."""
        given = self.replicas or 1
        given = given if isinstance(given, Replicas) else Replicas(min=given, max=given)
        target = given.target_requests or min(_TARGET_REQUESTS, max(1, self.capacity // 2))
        return given.model_copy(update={"min": 0 if self.idle_minutes else given.min, "target_requests": target})

    @property
    def capacity(self) -> int:
        return self.max_requests or _MOST_REQUESTS

    def problems(self, *, has_tuned: bool) -> Iterator[Problem]:
        """Yield a problem for each setting that contradicts another. `has_tuned` says whether a run is to be served."""
        least = self.replicas.min if isinstance(self.replicas, Replicas) else self.replicas
        if self.idle_minutes and (least or 0) > 1:
            fix = f"write {{min: 0, max: {self.scaling.max}}}"
            yield Problem("replicas", f"keeps {least}, and idleMinutes gives all back; {fix}")
        if least == 0 and not self.idle_minutes:
            yield Problem("replicas.min", "is 0; set serve.idleMinutes to say when the last replica goes, or write 1")
        if (self.scaling.target_requests or 0) >= self.capacity and self.scaling.max > max(1, self.scaling.min):
            fix = "or no replica would ever be added; raise that, or lower this"
            yield Problem("replicas.targetRequests", f"must be below serve.maxRequests ({self.capacity}), {fix}")
        if self.tls and self.expose != "internal":
            yield Problem("expose", "is cluster, and tls needs an address in the VPC; write internal, or remove tls")
        of_runs = {"minAccuracy": self.min_accuracy, "maxAccuracyDrop": self.max_accuracy_drop}
        for key, value in (of_runs | {"canaryPercent": self.canary_percent}).items():
            if value is not None and not has_tuned:
                yield Problem(key, "has no adapter to judge; add `train` or `serve.adapter`")
