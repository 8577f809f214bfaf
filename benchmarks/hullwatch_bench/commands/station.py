"""`hullwatch bench station`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import say
from hullwatch.cli.options import Json, takes_options
from hullwatch.options import Options
from hullwatch_bench.commands.verdict import print_and_exit

app = typer.Typer()
OPTIONS = ("model", "backend", "precision", "engine")


@app.command(short_help="The long checks of `watch`.")
@takes_options(*OPTIONS)
def station(
    options: Options,
    kills: Annotated[int, typer.Option(min=0, max=1000, help="Times to kill -9 the station, ten scenes to each.")] = 20,
    scenes: Annotated[int, typer.Option(min=0, max=99_999, help="Scenes for one process to work through.")] = 1000,
    mpx: Annotated[float, typer.Option(min=0, max=500, help="Size of the scene whose delay is timed.")] = 25,
    json: Json = False,
) -> None:
    """Check `hullwatch watch`: results under kill -9, memory in long service, and the delay from file to result.

    A size of 0 leaves that check out. The exit status is 1 if one fails.
    """
    from hullwatch_bench.station import check_kills, check_latency, check_service, describe

    settings = {name: getattr(options, name) for name in OPTIONS}
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        if kills:
            say(f"killing the station {kills} times")
            results["kills"] = check_kills(Path(folder, "kills"), settings, 10 * kills, kills)
        if scenes:
            say(f"running {scenes} scenes through one station")
            results["service"] = check_service(Path(folder, "service"), settings, scenes)
        if mpx:
            say(f"timing a scene of {mpx:g} Mpx")
            results["latency"] = check_latency(Path(folder, "latency"), settings, mpx)
    print_and_exit(results, describe, json)
