"""Where jobs run. Every target has the same small interface."""

from typing import Literal, NamedTuple, Protocol

from ...specs.jobs import Backend
from ...specs.tpu import TpuPool


class Task(NamedTuple):
    """One attempt at a stage."""

    stage: str
    name: str
    """It follows from the stage's key and the attempt's number, and a target holds one task of a name.
    That is the claim: a second launcher joins the task, and a launcher that dies holds nothing."""
    folder: str
    """Holds its job.json."""


class State(NamedTuple):
    phase: Literal["waiting", "running", "serving", "ended"]
    detail: str = ""


class Target(Protocol):
    backend: Backend
    serve_address: tuple[str, int]
    """The host and port that a service listens on."""

    def start(self, task: Task, pool: TpuPool | None) -> None:
        """Does nothing if the task exists already."""
        ...

    def state(self, task: Task) -> State | None:
        """None if the target knows no such task."""
        ...

    def live_tasks(self) -> list[Task]: ...

    def stop(self, task: Task) -> None:
        """Returns when the task has let go of its machines."""
        ...

    def logs(self, task: Task) -> str: ...

    def endpoint(self, task: Task) -> str:
        """The OpenAI base URL of a service."""
        ...
