"""The `sliceyard` command."""

import importlib.metadata
import io
import logging
import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..specs.errors import InputError, WorkError, as_full_disk

app = typer.Typer(
    help="Go from an empty Google Cloud project to your own tuned model, on TPUs, GPUs or CPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_REHEARSALS = Path(".sliceyard/rehearsal")

Stack = Annotated[str, typer.Argument(metavar="STACK", help="A stack's name, or the path of its file.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The encoding, such as cp1252. Default: detected.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The Excel sheet. Default: each that has pairs.")]

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting of workloads, as in train.learningRate=1e-5."),
]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from ..launch.shipping.bundle import code_hash

        print(f"sliceyard {importlib.metadata.version('sliceyard')} (code {code_hash()})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and the code's hash."
        ),
    ] = False,
) -> None:
    pass


@app.command()
def plan(stack: Stack, assignments: Assignments = None, as_json: Json = False) -> None:
    """Check a stack and show what it would create. Needs no credentials, network or Pulumi CLI."""
    from . import plan

    plan.run(stack, as_json, assignments or ())


@app.command()
def rehearse(
    stack: Stack = "dev",
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The pairs, or in a stack without `data` the conversations. Default: a small shipped set.",
        ),
    ] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hub model or a folder. Default: SmolLM2-135M-Instruct.")
    ] = None,
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="The folder for runs. Finished stages are skipped.")
    ] = _REHEARSALS,
    keep: Annotated[bool, typer.Option("--keep", help="Keep serving at the end, until Ctrl-C.")] = False,
    without: Annotated[
        list[str] | None,
        typer.Option(
            metavar="POOL",
            help="Give this pool no machines, as a stock-out would. POOL:spot or POOL:ZONE takes only that away.",
        ),
    ] = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Run the stack's jobs on this machine, with emulated hosts and a small real model."""
    from . import rehearse

    rehearse.run(
        stack, data, model, folder, keep, as_json, without or (), assignments or (), encoding=encoding, sheet=sheet
    )


@app.command()
def data(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A file, folder or gs:// URL of JSON, CSV, TSV, Excel, Parquet or Arrow."),
    ],
    read_as: Annotated[
        Literal["pairs", "conversations"] | None,
        typer.Option("--as", help="Read it as `data` does, or as `sft` does. Default: pairs, unless it has none."),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="A folder's split to read. Default: its training split.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="NAME=COLUMN", help="The column for a part of a row, as in prompt=question."),
    ] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Apply this model's chat template and tokenizer too.")
    ] = None,
    max_prompt_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="With --model: cut each prompt to N tokens. Default: 512.")
    ] = None,
    max_reply_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="With --model: cut each reply to N tokens. Default: 512.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="With --model: cut each conversation to N tokens. Default: 2048.")
    ] = None,
    thinking: Annotated[
        bool | None, typer.Option(help="With --model: turn thinking on or off. Default: the template's own.")
    ] = None,
    tokens: Annotated[
        bool,
        typer.Option("--tokens", help="With --model: show each row after its chat template, or with --json its ids."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the preference pairs or the conversations in a file, and the rows that would be dropped."""
    from . import data

    limits = {"max_prompt_tokens": max_prompt_tokens, "max_reply_tokens": max_reply_tokens, "max_tokens": max_tokens}
    data.run(
        file,
        as_json,
        read_as=read_as,
        columns=columns or (),
        model=model,
        shows_tokens=tokens,
        for_model=limits | {"thinking": thinking},
        split=split,
        encoding=encoding,
        sheet=sheet,
    )


Stages = Annotated[
    list[str] | None,
    typer.Argument(metavar="STAGE", help="The stages, or a rack's checks (gpus, nccl, fio). Default: all stages."),
]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    project: Annotated[str, typer.Option(metavar="ID", help="Your Google Cloud project.")],
    stack: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The shipped stack to start from or to add, such as trial. Default: dev."),
    ] = None,
    state_bucket: Annotated[
        str | None, typer.Option(metavar="NAME", help="A versioned bucket for Pulumi's state, created if missing.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The Pulumi project's name. Default: the folder's.")
    ] = None,
    kms_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="A Cloud KMS key for the stack, and for a new state bucket.")
    ] = None,
) -> None:
    """Create a Pulumi project of your own from a shipped stack, or add a stack to one."""
    from . import init

    init.run(folder, project, stack, state_bucket, name, kms_key)


@app.command()
def plugin(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The plugin's new folder.")]) -> None:
    """Write a plugin for `pulumi package add`, with which TypeScript, Go and YAML programs use this sliceyard."""
    from . import init

    init.write_plugin(folder)


@app.command()
def images(
    stack: Stack, folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write them into.")]
) -> None:
    """Write the Dockerfile and the lock file of each image that a stack runs, for you to build."""
    from . import images

    images.run(stack, folder)


@app.command("import")
def import_file(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A Ray cluster-launcher file, a terraform.tfvars of Google's Ray on TPU sample, or a Cluster "
            "Toolkit deployment file.",
        ),
    ],
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set or replace a value, by its key in FILE.")
    ] = None,
    blueprint: Annotated[
        Literal["gke-tpu-v6e", "gke-a4x-max-bm", "a4xmax-bm-slurm"] | None,
        typer.Option(help="The blueprint of a deployment file. Default: detected from its keys."),
    ] = None,
) -> None:
    """Print a stack file for the cluster that FILE describes, and say what did not carry over."""
    from . import importing

    importing.run(file, assignments or [], blueprint)


@app.command()
def doctor(stack: Stack, as_json: Json = False) -> None:
    """Check tools, roles, policies, quota and capacity before `pulumi up`. After a destroy, list what still bills."""
    from . import doctor

    doctor.run(stack, as_json)


@app.command()
def launch(
    stack: Stack,
    stages: Stages = None,
    assignments: Assignments = None,
    force: Annotated[bool, typer.Option("--force", help="Run these stages again even if they are finished.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the launcher has been started.")] = False,
    as_json: Json = False,
) -> None:
    """Start the launcher in the deployed cluster, and watch it."""
    from . import deployed

    deployed.launch(stack, stages or [], assignments or [], force, detach, as_json)


@app.command()
def status(
    stack: Stack,
    watch: Annotated[bool, typer.Option("--watch", help="Keep updating until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Show the pools, the stages, what is served, what is billing, and why a pod is Pending."""
    from . import deployed

    deployed.status(stack, watch, as_json)


@app.command()
def logs(
    stack: Stack,
    stage: Annotated[
        str | None,
        typer.Argument(metavar="STAGE", help="A stage, or `ray` for the standing cluster. Default: the launcher."),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the log ends.")] = False,
) -> None:
    """Print the log of the newest launch, of a stage, or of the standing Ray cluster."""
    from . import deployed

    deployed.logs(stack, stage, follow)


@app.command()
def stop(stack: Stack, stages: Stages = None) -> None:
    """Stop the launcher, the jobs and the service, which frees their machines."""
    from . import deployed

    deployed.stop(stack, stages or [])


Rehearsal = Annotated[
    str | None, typer.Option("--dir", metavar="DIR", help="Act on the stack's rehearsal in this folder.")
]


@app.command()
def promote(
    stack: Stack,
    run: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help="The canary, or a run that was rolled back. Default: the canary."),
    ] = None,
    folder: Rehearsal = None,
    as_json: Json = False,
) -> None:
    """Give the canary all of the requests for MODEL:tuned. Nothing restarts."""
    from ..launch import steering
    from . import steer

    steer.run(stack, folder, lambda file: steering.promote(file, run), as_json)


@app.command()
def rollback(stack: Stack, folder: Rehearsal = None, as_json: Json = False) -> None:
    """Take the canary out, or else serve the run that was served before. Nothing restarts."""
    from ..launch import steering
    from . import steer

    steer.run(stack, folder, steering.roll_back, as_json)


@app.command("open")
def open_port(
    stack: Stack,
    what: Annotated[Literal["model", "ray", "grafana"], typer.Argument(metavar="model|ray|grafana")] = "model",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="The local port, or 0 for any free one. Default: the service's port."),
    ] = None,
    show_password: Annotated[
        bool, typer.Option("--show-password", help="Print Grafana's password, or Ray's token.")
    ] = False,
) -> None:
    """Forward a local port to the model's endpoint, Ray's dashboard or Grafana."""
    from . import deployed

    deployed.open_port(stack, what, port, show_password)


RunsFolder = Annotated[
    str | None, typer.Option("--dir", metavar="DIR", help="Read this rehearsal folder or gs:// URL, not a stack.")
]


@app.command()
def runs(
    stack: Annotated[
        str | None, typer.Argument(metavar="STACK", help="A stack's name or file. Default: the rehearsals in --dir.")
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN", help="The runs to compare in full. Default: list all runs."),
    ] = None,
    folder: RunsFolder = None,
    fetch: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Copy each RUN's adapter and report into DIR. With no RUN, the newest."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List and compare training runs, and fetch their adapters and reports. Works after a destroy too."""
    from . import runs

    runs.run(stack, names or [], folder, _REHEARSALS, fetch, as_json)


@app.command()
def export(
    words: Annotated[list[str], typer.Argument(metavar="[STACK] RUN", help="A run, as `sliceyard runs` names it.")],
    target: Annotated[Path, typer.Option("--to", metavar="FOLDER", help="The new folder to write.")],
    form: Annotated[
        Literal["merged", "gguf"],
        typer.Option("--format", help="A Hugging Face model with the adapter merged in, or an adapter for llama.cpp."),
    ] = "merged",
    folder: RunsFolder = None,
    examples: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Measure a merged model's margin on N held-out examples, or on none."),
    ] = 8,
    as_json: Json = False,
) -> None:
    """Write a run's tuned model for other tools to load. Works after a destroy too."""
    from . import export

    export.run(words, folder, _REHEARSALS, form, target, examples, as_json)


def main() -> None:
    """Run the command line. Exit with 0 on success, 1 if the work failed, and 2 if the input is wrong."""
    # Make both signals raise KeyboardInterrupt, even if the parent shell ignores them.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="replace")
    logging.getLogger("gcsfs").disabled = True  # It logs a traceback for each error that it also raises.
    try:
        app()
    except InputError as error:
        count = len(error.problems)
        print(f"{count} problems:" if count > 1 else "Problem:", *error.problems, sep="\n  ", file=sys.stderr)
        sys.exit(2)
    except WorkError as error:
        sys.exit(f"Failed: {error}")
    except OSError as error:
        if not (full := as_full_disk(error, error.filename or "this command's folder or output")):
            raise
        sys.exit(f"Failed: {full}")
