"""`hullwatch bench`."""

import typer

from hullwatch_bench.commands import (
    accuracy,
    ais,
    camera,
    chart,
    engines,
    growth,
    live,
    models,
    papers,
    review,
    robustness,
    scene,
    speed,
    station,
    tracks,
    wide,
)

app = typer.Typer(name="bench", help="Measure models, engines and whole scenes on this machine.", no_args_is_help=True)
for command in (
    models,
    papers,
    chart,
    engines,
    scene,
    speed,
    growth,
    wide,
    station,
    live,
    accuracy,
    robustness,
    camera,
    tracks,
    review,
    ais,
):
    app.add_typer(command.app)
