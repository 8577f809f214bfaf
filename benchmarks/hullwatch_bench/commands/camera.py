"""`hullwatch bench camera`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import print_rows
from hullwatch.cli.options import Json, takes_options
from hullwatch.options import Options

app = typer.Typer()


@app.command(short_help="Position error and recall under a simulated drone camera, by its tilt.")
@takes_options("model", "backend", "precision", "screen")
def camera(
    options: Options,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled folder with hull outlines.")],
    images: Annotated[int, typer.Option(metavar="N", min=1, help="How many of its images with ships to use.")] = 40,
    tilt: Annotated[
        list[float] | None,
        typer.Option(metavar="DEGREES", min=0, max=70, help="From straight down; repeat it. [default: 0, 15, 30, 45]"),
    ] = None,
    json: Json = False,
) -> None:
    """Lay labelled images on the sea, and detect in what a camera sees of them at a random heading.

    Errors are from the labelled centres, in percent of the camera's height. The pose is exact, and the ships are flat.
    It takes images evenly from the validation split, or from all of a folder that has none.
    """
    from hullwatch.detector import Detector
    from hullwatch.labels import load_dataset
    from hullwatch_bench.camera import TILTS_DEG, by_tilt

    dataset = load_dataset(data)
    samples = [sample for sample in dataset.val or dataset.train if sample.labels]
    chosen = samples[:: max(len(samples) // images, 1)][:images]
    with Detector(options=options) as detector:
        print_rows(list(by_tilt(detector, chosen, tilt or TILTS_DEG)), json)
