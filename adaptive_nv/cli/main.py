"""The entry point: finds the command, and turns failures into messages and exit statuses."""

import io
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from adaptive_nv.errors import InputError, RunFault

COMMANDS = (
    *("demo", "example", "rig", "calibrate", "collect", "train", "fit", "estimate"),
    *("run", "status", "pause", "resume", "stop", "swap", "keygen"),
    *("export", "report", "replay", "study", "bench"),
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"adaptive-nv {metadata.version('adaptive-nv')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Adaptive Ramsey magnetometry for a single NV centre."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """Each command is the function of its own name in the module of its own name."""
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name in names:
        app.command(name)(getattr(import_module(f"adaptive_nv.cli.{name}"), name))
    return app


def main() -> None:
    # Redirected output on Windows would otherwise be in a code page without τ or σ.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    # Importing only the command that was named keeps start-up short.
    named = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        build_app(named or COMMANDS)(prog_name="adaptive-nv")
    except (InputError, RunFault, OSError) as error:
        print(f"adaptive-nv: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunFault) else 2)
