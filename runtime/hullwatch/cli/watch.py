"""`hullwatch watch`."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from hullwatch.cli.options import refuse_repeats, takes_options
from hullwatch.options import Options
from hullwatch.station.config import EXTRA_FORMATS, LiveConfig, StationConfig, as_arguments, read_toml
from hullwatch.station.live.address import is_address, parse_stream

app, _parser = typer.Typer(), typer.Typer(add_completion=False)
FRAME_STALL_S = 30.0


def _keys(command: Any) -> set[str]:
    return {option.name for option in command.params} - {"config"}


def _configure(context: typer.Context, file: Path | None) -> Path | None:
    if file is not None:
        context.default_map = as_arguments(read_toml(file), file, _keys(context.command))
    return file


@_parser.command()
@takes_options()
def _station_config(
    options: Options,
    inbox: Annotated[
        str, typer.Argument(metavar="INBOX|rtsp://...", help="The folder that scenes arrive in, or a camera's stream.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUTDIR", help="Where results and the station's state go.")
    ],
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", is_eager=True, callback=_configure, help="A TOML file of options. The command line wins."
        ),
    ] = None,
    settle: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long a file written in place must be still.")
    ] = StationConfig.settle_s,
    once: Annotated[bool, typer.Option("--once/--no-once", help="Work through the inbox, then exit.")] = False,
    report: Annotated[bool, typer.Option("--report/--no-report", help="Write an HTML report of each scene.")] = True,
    format: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"An extra format for each scene; repeat it: {', '.join(EXTRA_FORMATS)}."),
    ] = None,
    udp: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Send each scene's ships there as NMEA 0183 TLL targets.")
    ] = None,
    send: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="Send the ships there; repeat it: nmea+udp://, nmea+tcp://, nmea+listen://, cot+udp://, cot+tcp://, "
            "cot+tls://, mqtt:// or mqtts:// and HOST[:PORT], or stdout.",
        ),
    ] = None,
    keep_days: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Delete results, and their scenes in INBOX, at this age. [default: never]"),
    ] = None,
    low_disk_mb: Annotated[
        int, typer.Option(min=0, metavar="MB", help="Warn when a disk has less free than this.")
    ] = StationConfig.low_disk_mb,
    stall: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Work that makes no progress for this long counts as a crash. "
            f"[default: {StationConfig.stall_s:g}, or {FRAME_STALL_S:g} for a stream]",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The station's name in its health. [default: the host's]"),
    ] = None,
    video_delay: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a stream: how much later than its telemetry a frame arrives.")
    ] = LiveConfig.video_delay_s,
    drone_id: Annotated[
        int | None,
        typer.Option(min=1, max=255, metavar="N", help="For a stream: the MAVLink system that has the camera."),
    ] = None,
    keep_mb: Annotated[
        int, typer.Option(min=1, metavar="MB", help="For a stream: delete the oldest results beyond this size.")
    ] = LiveConfig.keep_mb,
    refresh: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a stream: how often index.html is brought up to date.")
    ] = LiveConfig.refresh_s,
    frame_width: Annotated[
        int | None,
        typer.Option(
            min=64,
            metavar="PX",
            help="For a stream: shrink wider frames to this. It is faster, and misses small boats.",
        ),
    ] = None,
) -> StationConfig:
    """Run unattended, on each scene that arrives in a folder, or on a camera's live stream.

    INBOX/a.tif gives OUTDIR/a.tif.geojson and a.tif.html. OUTDIR also holds index.html, health.json and
    health.prom. SIGHUP reloads the model, and SIGTERM stops the station.

    Of a stream, the newest frame is examined, and each minute gives a result with --fps frames of each second.

    Example: hullwatch watch inbox -o results --ais ais.nmea

    Example: hullwatch watch rtsp://192.168.144.25:8554/main -o results --telemetry udp://:14550 --fov 72
    """
    if unknown := set(format or ()) - set(EXTRA_FORMATS):
        raise typer.BadParameter(f"{min(unknown)!r} is none of {', '.join(EXTRA_FORMATS)}", param_hint="--format")
    for_a_stream = (video_delay, drone_id, keep_mb, refresh, frame_width)
    live = LiveConfig(parse_stream(inbox), *for_a_stream) if is_address(inbox) else None
    if live is None and for_a_stream != tuple(field.default for field in dataclasses.fields(LiveConfig)[1:]):
        raise typer.BadParameter("--video-delay, --drone-id, --keep-mb, --refresh and --frame-width need a stream")
    formats = tuple(dict.fromkeys([*(format or ()), *["report"] * (report and not live)]))
    if stall is None:
        stall = FRAME_STALL_S if live else StationConfig.stall_s
    settings = (udp, settle, stall, keep_days, low_disk_mb, once, name, tuple(send or ()))
    return StationConfig(output if live else Path(inbox), output, options, formats, *settings, live)


@app.command("watch")
@functools.wraps(_station_config)
def watch(**arguments: Any) -> None:
    from hullwatch.station.service import serve

    if not serve(_station_config(**arguments)):
        raise typer.Exit(1)


def config_from(table: dict[str, Any], file: Path) -> StationConfig:
    """What `watch --config FILE` would do if the file held this table."""
    command = typer.main.get_command(_parser)
    return command.main([], "watch", standalone_mode=False, default_map=as_arguments(table, file, _keys(command)))


def given_options(words: list[str]) -> dict[str, Any]:
    """A command line of `watch` as the table of a configuration file, with absolute paths and any --config read in."""
    command = typer.main.get_command(_parser)
    values, more, order = command.make_parser(typer.Context(command)).parse_args(list(words))
    if more:
        raise typer.BadParameter(f"{more[0]!r} is one argument too many")
    refuse_repeats(order)
    given = {name: value for name, value in values.items() if isinstance(value, str | bool | list)}
    tables = [(given, Path.cwd() / "the command line")]
    if file := given.pop("config", None):
        tables.insert(0, (read_toml(Path(str(file))), Path(str(file))))
    options = {}
    for table, source in tables:
        texts = as_arguments(table, source, _keys(command))
        for key, value in table.items():
            is_text = isinstance(value, str) or key == "send"
            options[key.replace("_", "-")] = texts[key.replace("-", "_")] if is_text else value
    return options
