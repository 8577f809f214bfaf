"""`hullwatch bench speed`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import print_rows
from hullwatch.cli.options import Json, takes_options
from hullwatch.options import Options
from hullwatch_bench.commands.growth import Tiles

app = typer.Typer()


@app.command(short_help="Speed beside the peer, another version, and one core.")
@takes_options("model")
def speed(
    options: Options,
    tiles: Tiles = None,
    sea: Annotated[
        list[Path] | None, typer.Option(metavar="DATA", help="Also lay open sea from this labelled folder; repeat it.")
    ] = None,
    sentinel2: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also lay a whole scene from B02.tif to B04.tif here.")
    ] = None,
    sentinel2_px: Annotated[int, typer.Option(min=64, max=20_000, help="That scene's side.")] = 10_980,
    peer: Annotated[bool, typer.Option("--peer", help="Time YOLO26n-obb too. Its first use installs it.")] = False,
    against: Annotated[
        Path | None, typer.Option(metavar="CHECKOUT", help="Time this other version of hullwatch too.")
    ] = None,
    mpx: Annotated[
        list[float] | None, typer.Option(min=0.1, max=10_000, help="A size of scene; repeat it. [default: 100 and 400]")
    ] = None,
    scenes: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the scenes here, and use those that it holds.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Runs at the smallest size; the median is reported.")] = 3,
    json: Json = False,
) -> None:
    """Time the whole command and the pipeline with recorded maps, each beside what it is to beat."""
    from hullwatch.files import make_folder
    from hullwatch_bench.speed import Scenes, Version, measure_speed

    ours, other = Version(model=options.model), Version(against) if against else None
    with tempfile.TemporaryDirectory() as temporary:
        make_folder(folder := scenes or Path(temporary))
        laid = Scenes(folder, tiles, sea or (), sentinel2, sentinel2_px)
        print_rows(list(measure_speed(laid, mpx or (100, 400), ours, other, peer, runs)), json)
