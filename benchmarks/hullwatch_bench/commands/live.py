"""`hullwatch bench live`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import say
from hullwatch.cli.options import MODEL_OPTIONS, Json, takes_options
from hullwatch.options import Options
from hullwatch_bench.commands.verdict import print_and_exit

app = typer.Typer()
OPTIONS = tuple(name for name in MODEL_OPTIONS if name != "screen")


@app.command(short_help="The pace and the soak of `watch` on a stream.")
@takes_options(*OPTIONS)
def live(
    options: Options,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long the pace and the delay are timed.")] = 60,
    soak: Annotated[
        float, typer.Option(min=0, max=1440, metavar="MINUTES", help="Run this long, and cut each feed once.")
    ] = 0,
    height: Annotated[int, typer.Option(min=360, max=2160, help="The frames' height in pixels.")] = 1080,
    clip: Annotated[int, typer.Option(min=2, max=600, metavar="SECONDS", help="The clip that is repeated.")] = 20,
    tilt: Annotated[float, typer.Option(min=0, max=45, metavar="DEGREES", help="From straight down.")] = 0,
    frame_width: Annotated[int | None, typer.Option(min=64, metavar="PX", help="As for `watch`.")] = None,
    json: Json = False,
) -> None:
    """Check `hullwatch watch` on a drawn drone's H.264, through MediaMTX, with MAVLink, AIS and Mosquitto.

    It needs those two and ffmpeg on PATH. A length of 0 leaves that check out. The exit status is 1 if one fails.
    """
    from hullwatch_bench.live import check_pace, check_soak, describe, make_clip
    from hullwatch_bench.rtsp import program

    if not (seconds or soak):
        raise typer.BadParameter("with no --soak, it leaves nothing to check", param_hint="--seconds")
    for name in ("ffmpeg", "mediamtx", "mosquitto"):
        program(name)
    flags = [f"--{name}={value}" for name in OPTIONS if (value := getattr(options, name)) is not None]
    flags += [f"--frame-width={frame_width}"] if frame_width else []
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        say(f"drawing and encoding {clip} s of video")
        made = make_clip(Path(folder), height // 2 * 2, clip, tilt)
        if seconds:
            say(f"timing a station for {seconds:g} s")
            results["pace"] = check_pace(Path(folder, "pace"), made, flags, seconds)
        if soak:
            say(f"soaking a station for {soak:g} minutes")
            results["soak"] = check_soak(Path(folder, "soak"), made, flags, soak)
    print_and_exit(results, describe, json)
