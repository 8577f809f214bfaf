"""The end of a command whose checks pass or fail."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import typer

from hullwatch.cli.console import print_json
from hullwatch.text import printable


def print_and_exit(results: Mapping[str, Any], describe: Callable[[Any], str], as_json: bool) -> None:
    if as_json:
        print_json(results)
    else:
        print(printable(describe(results)))
    raise typer.Exit(0 if all(result["passed"] for result in results.values()) else 1)
