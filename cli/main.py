"""The `sliceyard` command."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..specs.errors import InputError, WorkError

app = typer.Typer(
    help="From an empty Google Cloud project to your own tuned model on TPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Stack = Annotated[str, typer.Argument(metavar="STACK", help="A stack's name, or the path of its file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]


@app.command()
def plan(stack: Stack, as_json: Json = False) -> None:
    """Check a stack and show what it would create. Needs no credentials, network or Pulumi CLI."""
    from . import plan

    plan.run(stack, as_json)


@app.command()
def rehearse(
    stack: Stack = "dev",
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="Preference pairs. Default: a small shipped set.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Hub name or a folder. Default: SmolLM2-135M-Instruct."),
    ] = None,
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where runs are kept. Finished stages are skipped.")
    ] = Path(".sliceyard/rehearsal"),
    keep: Annotated[bool, typer.Option("--keep", help="Keep serving at the end, until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Run the stack's jobs on this machine, with emulated TPU hosts and a small real model."""
    from . import rehearse

    rehearse.run(stack, data, model, folder, keep, as_json)


@app.command()
def data(
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSON Lines or Parquet.")], as_json: Json = False
) -> None:
    """Show the preference pairs in a file, and the rows that would be dropped."""
    from . import data

    data.run(file, as_json)


def main() -> None:
    """Exit 0: done. 2: the input is wrong. 1: the work failed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except InputError as error:
        count = len(error.problems)
        print(f"{count} problems:" if count > 1 else "Problem:", *error.problems, sep="\n  ", file=sys.stderr)
        sys.exit(2)
    except WorkError as error:
        sys.exit(f"Failed: {error}")
