"""The printed progress of a launch, and each stage's outcome."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..specs.work.jobs import Progress
from ..specs.work.kinds import OWN
from ..specs.work.service_settings import TUNED
from ..specs.work.workloads import Workloads
from .output import printable

if TYPE_CHECKING:
    from ..launch.launcher import Outcome
    from ..specs.work.requests import Ended

_BAR_WIDTH = 30


class Display:
    """A progress display that prints a line for each change, so that it reads as well in a log as on a terminal."""

    def __init__(self, console: Console, workloads: Workloads | None = None) -> None:
        self._kinds = workloads.kinds if workloads else {}
        self._console = console
        self._last: tuple[str, str] | None = None

    def line(self, stage: str, text: str, style: str = "") -> None:
        self._console.print(Text.assemble((f"{stage:<7} ", "bold"), (printable(text), style)), soft_wrap=True)

    def progress(self, stage: str, progress: Progress) -> None:
        if (stage, str(progress)) == self._last:
            return
        self._last = stage, str(progress)
        if progress.loss is None:
            self.line(stage, str(progress), "dim")
        else:
            bar = "#" * min(_BAR_WIDTH, round(progress.loss * _BAR_WIDTH))
            trial = f"{progress.trial}: " if progress.trial else ""
            self.line(stage, f"{trial}step {progress.step:>2}/{progress.steps}  loss {progress.loss:.4f}  {bar}")

    def outcome(self, outcome: "Outcome | Ended") -> None:
        if outcome.status == "failed":
            self.line(outcome.name, f"failed after {outcome.seconds:.0f} s", "red")
            return
        ending = f"done in {outcome.seconds:.0f} s" if outcome.status == "done" else "skipped, as it is finished"
        self.line(outcome.name, ending, "green")
        kind = self._kinds.get(outcome.name, OWN)
        for line in kind.summary({name: value for name, value in outcome.result.items() if name != "notes"}):
            self.line("", line)
        for note in outcome.result.get("notes", ()):
            self.line("", f"Note: {note}.", "yellow")
        if kind.is_service and (samples := outcome.result.get("samples")):
            table = Table(*samples[0], show_lines=True)
            for sample in samples:
                table.add_row(*(Text(printable(text)[-300:]) for text in sample.values()))
            self._console.print(table)
            if TUNED in samples[0]:
                self._console.print('"tuned" is the run of this launch, whatever its share of the traffic.')
