"""`hullwatch detect`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import progress
from hullwatch.cli.options import takes_options
from hullwatch.options import Options
from hullwatch.text import printable

app = typer.Typer()


@app.command()
@takes_options()
def detect(
    options: Options,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, videos, or folders of them.")],
    outputs: Annotated[
        list[Path],
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="The result: .geojson, .csv, .gpkg, .kml, .html (a report), .nmea, .png or .tif (a mask). Repeat it.",
        ),
    ],
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where the extension does not tell: compact or airbus (.csv), coco (.json)."),
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="OUT.tif", help="Also write a ship mask on the scene's grid.")
    ] = None,
    udp: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Also send the ships there as NMEA TLL sentences.")
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Spread the files over a running Ray cluster; a rerun resumes."),
    ] = None,
) -> None:
    """Find, locate and measure the ships in scenes.

    A bad input costs only itself: the others' ships are written, the result records the failure, and the exit
    status is 1.

    Example: hullwatch detect harbour.tif -o ships.geojson
    """
    from hullwatch.batch.run import run_batch

    if any(path.as_posix().lower().startswith(("rtsp:/", "rtsps:/")) for path in inputs):
        # As a failed input, its name and so its password would be logged, and stored in the result.
        raise typer.BadParameter("a live stream is for `hullwatch watch`", param_hint="INPUT")
    with progress("detecting") as report:
        done = run_batch(inputs, outputs, options, format=format, mask=mask, udp=udp, ray=ray, progress=report)
    if done.paths:
        failed = f"; {done.failures} failed" if done.failures else ""
        written = ", ".join(map(str, done.paths))
        found = f"{_count(done.vessels.ships, 'ship')} in {_count(done.scenes, 'scene')}"
        once = f", and {done.vessels.seen_once} seen only once" if done.vessels.seen_once else ""
        print(printable(f"{found}{once}{failed}: {written}"))
    raise typer.Exit(1 if done.failures else 0)  # its traceback holds the networks, so no time goes on freeing them


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"
