"""`sliceyard rehearse`."""

import contextlib
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from ..rehearsal.run import rehearse
from ..rehearsal.scale import MOST_ROWS
from ..specs.errors import InputError
from ..specs.work.kinds import DATA, SERVE
from ..specs.work.settings import SourceArgs, source_kind
from ..specs.work.workloads import Workloads
from ..stacks.overrides import key_of
from .data import settings_from_flags
from .output import err, out, print_json, warn
from .plan import plan_stack
from .progress import Display
from .views import VIEWS, View


def run(
    stack: str,
    data: str | None,
    model: str | None,
    folder: Path,
    keep: bool,
    as_json: bool,
    without: Collection[str] = (),
    assignments: Sequence[str] = (),
    **saved_as: str | None,
) -> None:
    """Rehearse a stack. `saved_as` holds the flags that say how the `data` file was saved."""
    plan = plan_stack(stack, assignments)
    # A rehearsal has a model and pairs of its own, unless the command line names others.
    named, wanted = {key_of(it) for it in assignments}, plan.stack.settings.workloads or Workloads()
    model = model or (wanted.model if "model" in named else None)
    declared = wanted.having(SourceArgs)
    # Conversations are the stack's own wherever they are at hand, as prompts are.
    own = (it for it, args in declared.items() if it != DATA.name and source_kind(args.source) == "local")
    sources = {name: declared[name].source for name in (*own, *(it for it in declared if f"{it}.source" in named))}
    flagged = next(iter(declared), DATA.name)
    sources |= {flagged: data} if data else {}
    workloads = _with_flags(plan.stack.settings.workloads, flagged, sources.get(flagged), saved_as)
    display = Display(err if as_json else out, workloads)
    warn(plan.warnings)
    scaling = (it for it in plan.deployment.all_pools.values() if it.kind.autoscales)
    pools = ", ".join(f"{it.name} ({it.shape.title if it.shape else it.machine.type})" for it in scaling)
    display.line("plan", f"{plan.stack.site.stack}: {len(plan.resources)} resources; pools: {pools or 'none'}", "green")
    for name, settings in workloads.having(SourceArgs).items() if workloads else ():
        if (source := sources.get(name)) and Path(source).is_file():
            _view_of(settings).content.check_start(source, MOST_ROWS, settings)
        if source:
            display.line(name, f"a rehearsal reads the first {MOST_ROWS} rows at most, and cuts long texts", "dim")
        elif source_kind(settings.source) == "local":
            display.line(
                name, f"a rehearsal reads the shipped pairs; for yours, add --data {settings.source}", "yellow"
            )

    local = plan.deployment.model_copy(update={"workloads": workloads})
    with rehearse(local, folder, display.progress, model=model, sources=sources, without=without) as rehearsal:
        warn(note for note in rehearsal.notes if note not in plan.warnings)
        outcomes = []
        for outcome in rehearsal.outcomes:
            display.outcome(outcome)
            outcomes.append(outcome)
        if as_json:
            fields = ("name", "status", "seconds", "result", "pool", "offer")
            print_json({"stages": [{field: getattr(outcome, field) for field in fields} for outcome in outcomes]})
        if error := outcomes[-1].error:
            raise error
        if keep and (served := next((it for it in outcomes if it.name == SERVE.name), None)):
            display.line("serve", f"serving at {served.result['url']} until Ctrl-C")
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)


def _view_of(settings: SourceArgs) -> View:
    return next(view for view in VIEWS.values() if isinstance(settings, view.settings))


def _with_flags(
    workloads: Workloads | None, stage: str, source: str | None, flags: dict[str, str | None]
) -> Workloads | None:
    """Return the workloads with each flag that was given in place of the stage's setting of the same name."""
    if not (given := {name: value for name, value in flags.items() if value is not None}):
        return workloads
    if not (source and workloads and (settings := workloads.having(SourceArgs).get(stage))):
        raise InputError.at(f"--{next(iter(given))}", "applies to --data, in a stack with a `data` stage; leave it out")
    checked = settings_from_flags(source, given, _view_of(settings)).model_dump(include=set(given), by_alias=False)
    return workloads.model_copy(update={stage: settings.model_copy(update=checked)})
