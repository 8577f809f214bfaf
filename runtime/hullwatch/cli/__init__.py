"""The `hullwatch` command. Command modules import their work inside the function, so that `--help` is quick."""

from __future__ import annotations

import atexit
import gc
import importlib
import logging
import os
import signal
import sys
from typing import Annotated, Any

import click
import typer

from hullwatch import __version__
from hullwatch.addresses import without_logins
from hullwatch.cli.console import Messages, say
from hullwatch.cli.options import refuse_repeats
from hullwatch.errors import HullwatchError

COMMANDS = ("demo", "detect", "watch", "service", "eval", "build", "verify", "doctor")
"""Each is a module here with a Typer `app`. The other stages add theirs as `hullwatch.commands` entry points."""


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hullwatch {__version__}")
        raise typer.Exit


def _root(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Also log why each choice was made.")] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Find, locate and measure ships in optical imagery taken from above. Start with `hullwatch demo`.

    Exit status: 0 done (also when no ship is found), 1 an input or a check failed, 2 wrong usage.
    """
    for package in ("hullwatch", "hullwatch_train", "hullwatch_export", "hullwatch_bench"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [Messages()], False
        logger.setLevel(logging.DEBUG if verbose else logging.INFO)


class _Commands(typer.core.TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            refuse_repeats(command.make_parser(typer.Context(command, resilient_parsing=True)).parse_args([*rest])[2])
        return name, command, rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it quotes a stray word, which may be an address with a password
            if (message := without_logins(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(message, error.ctx) from None


def build_app(wanted: str = "") -> typer.Typer:
    """The command tree; only one branch of it where `wanted` names a command."""
    app = typer.Typer(
        cls=_Commands,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    if wanted in COMMANDS:
        app.add_typer(importlib.import_module(f"{__name__}.{wanted}").app)
        return app
    from importlib.metadata import entry_points

    plugins = entry_points(group="hullwatch.commands")
    if wanted in plugins.names:
        app.add_typer(plugins[wanted].load())
        return app
    for name in COMMANDS:
        app.add_typer(importlib.import_module(f"{__name__}.{name}").app)
    for plugin in plugins:
        app.add_typer(plugin.load())
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    wanted = next((word for word in arguments if word not in ("-v", "--verbose")), "")
    # As an exception, so that a stopped command removes its unfinished files.
    handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        build_app(wanted)(arguments, prog_name="hullwatch")
    except (HullwatchError, OSError) as error:
        say(f"error: {error}")
        raise SystemExit(1) from error
    except MemoryError as error:
        say("error: out of memory; a smaller --tile or batch needs less")
        raise SystemExit(1) from error
    finally:
        signal.signal(signal.SIGTERM, handler)


def run() -> None:
    """`main` as a process of its own, which can be set up for speed in ways that a caller's should not be."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, on cores that the network needs
    gc.set_threshold(50_000)
    ended: list[SystemExit] = []
    atexit.register(_leave, ended)  # before the handlers of the commands' libraries, so that it runs after them
    try:
        main()
    except SystemExit as end:
        ended.append(end)
        raise


def _leave(ended: list[SystemExit]) -> None:
    """Exit without freeing each module and network first, which takes a tenth of a short job."""
    if ended and isinstance(status := ended[0].code or 0, int):
        try:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
        except OSError as error:
            status = status or 1
            say(f"error: {error}")
        finally:
            os._exit(status)
