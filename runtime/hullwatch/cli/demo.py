"""`hullwatch demo`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import say
from hullwatch.cli.options import takes_options
from hullwatch.options import Options
from hullwatch.text import printable, table

app = typer.Typer()
SHOWN = 5


@app.command()
@takes_options("backend")
def demo(
    options: Options,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = Path(
        "hullwatch-demo"
    ),
    live: Annotated[bool, typer.Option("--live", help="Fly a drawn drone over moving boats, with AIS.")] = False,
    seconds: Annotated[float, typer.Option(min=1, max=86_400, metavar="N", help="How long --live flies.")] = 90,
    browser: Annotated[
        bool, typer.Option("--browser/--no-browser", help="Open the page of --live, where there is a desktop.")
    ] = True,
) -> None:
    """Try it out on a drawn harbour.

    Writes the scene, an invented AIS log, the result, a picture and a report. With --live it runs a station on a
    drawn drone's video instead, and shows its tracks here and on a page.
    """
    if live:
        from hullwatch.cli.demo_live import fly

        fly(options, output / "live", seconds, browser)
        return
    from hullwatch.detector import Detector
    from hullwatch.outputs import open_output
    from hullwatch.scenes.demo import draw_harbour, write_ais_log, write_harbour

    harbour, scene, ais = draw_harbour(), output / "demo-harbour.tif", output / "demo-ais.csv"
    write_harbour(scene, harbour)
    write_ais_log(ais, harbour)
    with Detector(options=options, ais=ais) as detector:
        say(f"using {detector}")
        detection = detector.detect(scene)
    results = [output / name for name in ("demo-ships.geojson", "demo-ships.png", "demo-report.html")]
    for path in results:
        with open_output(path, [scene]) as result:
            result.add(detection)
    print(f"Drew {len(harbour.outlines)} ships and found {len(detection)}. The longest:\n")
    columns = ("lon", "lat", "length_m", "width_m", "axis_deg", "score", "ais_status")
    longest = sorted(detection, key=lambda ship: -ship.length_px)[:SHOWN]
    print(table(columns, [[getattr(ship, column) for column in columns] for ship in longest]))
    print(printable(f"\nScene:   {scene}\nResult:  {results[0]}\nPicture: {results[1]}\nReport:  {results[2]}"))
    print("Next:    hullwatch detect YOUR_SCENE.tif -o ships.geojson")
