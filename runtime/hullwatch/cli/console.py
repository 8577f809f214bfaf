"""What commands print: results to standard output, progress and messages to standard error."""

from __future__ import annotations

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from hullwatch.text import printable, table

QUIET_S = 1.0  # work that ends sooner shows no progress
LOG_EVERY_S = 30.0  # where standard error is a file


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, default=str, allow_nan=False))


def print_rows(rows: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        print(table([name.replace("_", " ") for name in rows[0]], [list(row.values()) for row in rows]))


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        say(level + record.getMessage())


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. It draws a bar on a terminal, and the odd line in a log."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (QUIET_S if on_terminal else LOG_EVERY_S)
    bar: Any = None

    def report(share: float) -> None:
        nonlocal bar, due
        if time.monotonic() < due:
            return
        if not on_terminal:
            say(f"{title}: {share:.0%}")
            due = time.monotonic() + LOG_EVERY_S
            return
        if bar is None:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
            bar.add_task(escape(printable(title)), total=1)
        bar.update(bar.task_ids[0], completed=share)

    with ExitStack() as stack:
        yield report
