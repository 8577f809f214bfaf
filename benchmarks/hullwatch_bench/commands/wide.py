"""`hullwatch bench wide`."""

from __future__ import annotations

from typing import Annotated

import typer

from hullwatch.cli import options
from hullwatch.cli.console import print_rows
from hullwatch_bench.commands.growth import Tiles

app = typer.Typer()


@app.command(short_help="Speed through each input, output and interface.")
def wide(
    tiles: Tiles = None,
    mpx: Annotated[
        list[float] | None, typer.Option(min=0.1, max=1000, help="A size of scene; repeat it. [default: 1 and 140]")
    ] = None,
    json: options.Json = False,
) -> None:
    """Time start-up, each way of storing a scene, each output format, AIS, video and arrays, once at each size."""
    from hullwatch_bench.mosaic import cells_from
    from hullwatch_bench.wide import measure_wide

    print_rows(measure_wide(lambda: cells_from(tiles), mpx or (1, 140)), json)
