"""`hullwatch bench accuracy`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli import options
from hullwatch.cli.console import print_rows
from hullwatch.errors import needs_extra

app = typer.Typer()


@app.command(short_help="Our recipe against the peer, for the same training time.")
def accuracy(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled folder of tiles.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For both runs. A rerun carries on from them.")
    ],
    minutes: Annotated[float, typer.Option(min=0.01, help="How long each one trains.")] = 60,
    json: options.Json = False,
) -> None:
    """Train YOLO26n-obb and then the default recipe, and score both on the validation split.

    The first use installs the peer with pip. Our encoder starts pretrained, and the peer from random weights.
    """
    with needs_extra("bench"):
        from hullwatch_bench.peer.accuracy import compare

    print_rows(compare(data, output, minutes), json)
