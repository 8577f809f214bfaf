"""`hullwatch bench tracks`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import print_rows
from hullwatch.cli.options import Json, takes_options
from hullwatch.errors import InputError
from hullwatch.options import Options

app = typer.Typer()


@app.command(short_help="Whether each vessel gets one track, with the right speed and course.")
@takes_options("model", "backend", "precision", "gsd")
def tracks(
    options: Options,
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA]", help="A labelled folder. Its image with most ships is filmed; give --gsd."),
    ] = None,
    rate: Annotated[
        list[float] | None, typer.Option(min=0.5, max=30, metavar="FPS", help="Repeat it. [default: 1 and 5]")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="Passages for each case, without DATA.")] = 100,
    speed: Annotated[bool, typer.Option("--speed", help="Time the tracker for 10 to 4,000 boats instead.")] = False,
    json: Json = False,
) -> None:
    """With DATA, film a marina from a simulated drone, and count its tracks against its labelled boats.

    Without, track drawn boats that pass each other at 5 to 30 knots under a moving camera.
    """
    from hullwatch.inference.pipeline import cores_for_the_pool
    from hullwatch.labels import load_dataset
    from hullwatch.scenes import open_scene
    from hullwatch.scenes.simulated_camera import Ground
    from hullwatch_bench import marina_pan, traffic

    rates = rate or [1.0, 5.0]
    if speed:
        with cores_for_the_pool():
            rows = [traffic.cost(boats) for boats in (10, 400, 4000)]
    elif data is None:
        cases = [(fps, tilt) for fps in rates for tilt in (0, 40)]
        rows = [{"fps": fps, "tilt_deg": tilt} | traffic.passages(trials, fps, tilt - 90) for fps, tilt in cases]
    else:
        if options.gsd is None:
            raise typer.BadParameter("it is needed, to lay the image on the sea", param_hint="--gsd")
        dataset = load_dataset(data)
        sample = max((*dataset.train, *dataset.val), key=lambda sample: len(sample.labels))
        if not sample.labels:
            raise InputError(f"{data} has no labelled boat")
        with open_scene(sample.image) as scene, tempfile.TemporaryDirectory() as folder:
            ground = Ground(scene.read(scene.window).rgb, traffic.SEA_LON, traffic.SEA_LAT, options.gsd)
            boats = [label.points for label in sample.labels]
            rows = list(marina_pan.pans(options, ground, boats, rates, Path(folder)))
    print_rows(rows, json)
