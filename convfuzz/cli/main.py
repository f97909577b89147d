"""The `convfuzz` command."""

from __future__ import annotations

import contextlib
import importlib.metadata
import io
import os
import sys
import traceback
from typing import Annotated

import typer

COMMANDS = (
    *("run", "check", "convert", "replay", "findings", "ops", "scan"),
    *("serve", "resume", "merge", "baseline", "report"),
)
"""Each is a module of this package, with a function or a group of commands of the same name."""

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in COMMANDS:
    command = getattr(importlib.import_module(f"{__package__}.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"convfuzz {importlib.metadata.version('convfuzz')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find the ONNX models that a converter to Paddle gets wrong, or convert one."""


def main() -> None:
    # NumPy would start a thread for each core, in a process that goes on to fork.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="convfuzz")
    except Exception as error:
        from convfuzz.errors import BrokenError, UsageError

        if not isinstance(error, BrokenError | UsageError):
            traceback.print_exception(error)
            error = BrokenError("convfuzz itself failed; please report the trace above")
        from convfuzz.reporting.words import printable

        with contextlib.suppress(OSError):
            for cause in map(str, error.args):
                print(f"error: {printable(' '.join(cause.split()))}", file=sys.stderr)
            for hint in getattr(error, "__notes__", ()):
                print(f"hint: {printable(' '.join(hint.split()))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 3)
