"""Options that several commands share."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|BUNDLE|RUN", help="A shipped model, a bundle or a training run. [default: the shipped one]"
    ),
]
BackendName = Annotated[
    Literal["auto", "tensorrt", "onnxruntime", "openvino", "torch"],
    typer.Option(help="auto takes the fastest that works here; a named one never falls back."),
]
Precision = Annotated[
    Literal["auto", "fp32", "fp16", "int8"],
    typer.Option(help="auto takes the fastest whose recorded F1 and recall are within 0.01 of FP32's."),
]
Engine = Annotated[Path | None, typer.Option(metavar="FILE", help="A TensorRT engine from `hullwatch build -o`.")]
Tile = Annotated[
    int | None,
    typer.Option(
        min=32, max=4096, metavar="N", help="Side of a tile in pixels, before its halo. Smaller needs less memory."
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        min=0, max=1, metavar="P", help="The lowest score to report. Lower misses fewer ships. [default: the model's]"
    ),
]
Classes = Annotated[
    list[str] | None,
    typer.Option(
        "--class", metavar="NAME", help="A class that counts as a ship; repeat it. [default: ship, boat and the like]"
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Bands = Annotated[
    str | None,
    typer.Option(metavar="R,G,B", help="Band numbers from 1, or one for grey. [default: as the file names them]"),
]
Gsd = Annotated[float | None, typer.Option(metavar="METRES", help="Metres a pixel, for images with no georeferencing.")]
Time = Annotated[
    str | None,
    typer.Option(metavar="ISO8601", help="When the scenes were imaged; UTC without a zone. [default: from each file]"),
]
Aoi = Annotated[Path | None, typer.Option(metavar="FILE", help="Polygons to look in: any vector file, in any CRS.")]
Land = Annotated[Path | None, typer.Option(metavar="FILE", help="Land polygons to leave out. Moored ships are kept.")]
Ais = Annotated[Path | None, typer.Option(metavar="FILE", help="An AIS log, NMEA or CSV, to match the ships against.")]
NoScreen = Annotated[
    bool,
    typer.Option("--no-screen", help="Examine every pixel, also where the screen sees only empty sea."),
]
Fps = Annotated[float, typer.Option(metavar="N", help="Frames to examine in each second of a video.")]


def parse_bands(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (1, 3) or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise typer.BadParameter(f"{text!r} is not three band numbers from 1, such as 3,2,1", param_hint="--bands")
    return tuple(map(int, parts))


def parse_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    from hullwatch.scenes import times

    if (time := times.parse_time(text.upper())) is None:
        raise typer.BadParameter(f"{text!r} is not a date and time such as 2024-06-01T10:30:00Z", param_hint="--time")
    return time
