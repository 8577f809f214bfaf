"""`hullwatch bench growth`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli import options
from hullwatch.cli.console import print_rows

app = typer.Typer()
Tiles = Annotated[
    Path | None, typer.Argument(metavar="[FOLDER]", help="Tiles to lay scenes from. [default: drawn harbours]")
]


@app.command(short_help="Speed and memory at ten times the job.")
def growth(
    tiles: Tiles = None,
    mpx: Annotated[float, typer.Option(min=0.1, max=1000, help="The usual scene's size in megapixels.")] = 25,
    files: Annotated[int, typer.Option(min=1, max=100_000, help="The usual folder's number of files.")] = 200,
    json: options.Json = False,
) -> None:
    """Time `hullwatch detect`, and take its peak memory, at ten times the usual area, width, ships and files."""
    from hullwatch_bench.growth import measure_growth
    from hullwatch_bench.mosaic import cells_from

    print_rows(list(measure_growth(lambda: cells_from(tiles), mpx, files)), json)
