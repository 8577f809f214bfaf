"""`hullwatch demo --live`: the real station on a drawn drone, shown in the terminal and on its page."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import time
import webbrowser
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from hullwatch.cli.console import say
from hullwatch.options import Options
from hullwatch.report.live import Snapshot, Vessel, motion_text, position_text
from hullwatch.report.summary import STATUS_NAMES
from hullwatch.report.wording import plain_problem
from hullwatch.scenes.demo_flight import BOATS, DemoFlight
from hullwatch.station.config import LiveConfig, StationConfig
from hullwatch.station.live.address import Stream
from hullwatch.station.live.board import is_whole
from hullwatch.station.live.service import LiveStation
from hullwatch.station.live.simulation import HOST, DrawnCamera, free_port, transmitting
from hullwatch.text import counted, printable, table

REFRESH_S, TERMINAL_S = 0.1, 0.25
ROWS, WIDEST = 7, 140
COLOURS = {"unmatched": "#ff8563", "matched": "#5fd0a5", "no_data": "#7dbcf0"}
SAME_BOAT_M = 8.0


def fly(options: Options, folder: Path, seconds: float, browser: bool) -> None:
    """The flight's `seconds` count from the first frame that is examined."""
    flight, port, ais, page = DemoFlight(), free_port(socket.SOCK_DGRAM), folder / "demo-ais.csv", folder / "index.html"
    options = Options(backend=options.backend, ais=ais, telemetry=f"udp://{HOST}:{port}", takeoff_height=0)
    live = LiveConfig(Stream("demo-drone", ""), refresh_s=REFRESH_S)
    config = StationConfig(folder, folder, options, (), name="demo drone", low_disk_mb=0, live=live)
    console, began, began_s = Console(stderr=True), time.monotonic(), time.time()
    latest: dict[int, Vessel] = {}
    ends = drawn = 0.0

    def show(snapshot: Snapshot) -> None:
        nonlocal ends, drawn
        if snapshot.blind or snapshot.detection is None:
            return
        whole = {ship.track_id for ship in snapshot.detection if is_whole(ship, snapshot.detection.scene)}
        latest.update((one.track_id, one) for one in snapshot.in_view if one.track_id in whole)
        if not ends:
            ends = time.monotonic() + seconds
            desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
            if browser and desktop and console.is_terminal:
                threading.Thread(target=webbrowser.open, args=[page.absolute().as_uri()], daemon=True).start()
        if time.monotonic() >= ends:
            station.stop()
        elif console.is_terminal and time.monotonic() - drawn >= TERMINAL_S:
            drawn = time.monotonic()
            screen.update(_screen(snapshot, ends - drawn, console), refresh=True)

    say(f"Taking off for {seconds:g} s; Ctrl-C lands sooner. Watch it at {page.absolute().as_uri()}")
    with ExitStack() as stack:
        stack.enter_context(transmitting(flight, began, port, ais))
        station = stack.enter_context(closing(LiveStation(config, lambda to: DrawnCamera(flight, began, to), show)))
        screen = stack.enter_context(Live(console=console, auto_refresh=False, transient=True))
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, station.stop))
        station.run()
    print(f"Followed {counted(len(latest), 'track')}. Those of boats under way, beside what was drawn:\n")
    header = ("track", "ais_status", "vessel_name", "speed_kn", "drawn", "course_deg", "drawn", "off by, m")
    print(table(header, _against_the_truth(flight, list(latest.values()), began_s)))
    print(printable(f"\nPage:    {page}\nResults: {folder}"))
    print("Next:    hullwatch watch rtsp://YOUR_DRONE/video -o results --telemetry udp://:14550 --fov DEGREES")


def _against_the_truth(flight: DemoFlight, vessels: list[Vessel], began_s: float) -> list[list[object]]:
    """Each boat under way, as its track had it when it was last in full view."""
    rows: list[list[object]] = []
    for vessel in vessels:
        if vessel.lon is None or vessel.lat is None or vessel.speed_kn is None:
            continue
        here = flight.ground.plane.offsets([vessel.lon, vessel.lat])
        for fix in (flight.fix(boat, vessel.last_s - began_s) for boat in BOATS if boat.speed_kn):
            if (off_m := float(np.linalg.norm(flight.ground.plane.offsets(fix[:2]) - here))) < SAME_BOAT_M:
                speeds, courses = (vessel.speed_kn, fix.speed_kn), (vessel.course_deg, round(fix.course_deg, 1))
                rows.append(
                    [vessel.track_id, vessel.ais_status, vessel.vessel_name, *speeds, *courses, round(off_m, 1)]
                )
    return rows


def _screen(snapshot: Snapshot, left_s: float, console: Console) -> Group:
    title = f"{counted(len(snapshot.in_view), 'vessel')} in view, at {snapshot.fps:.1f} frames a second. "
    lines = [Text.assemble((title, "bold"), (f"Landing in {left_s:.0f} s", "dim"))]
    lines += [Text(plain_problem(problem), "bold red") for problem in snapshot.problems]
    listed = Table("Track", "AIS", "Name", "Position", "Course and speed", box=None, header_style="dim")
    for vessel in snapshot.in_view[:ROWS]:
        place = "" if vessel.lon is None or vessel.lat is None else position_text(vessel.lon, vessel.lat)
        cells = (vessel.track_id, STATUS_NAMES[vessel.ais_status], vessel.vessel_name or "", place, motion_text(vessel))
        listed.add_row(*(Text(str(cell)) for cell in cells), style=COLOURS[vessel.ais_status])
    rows = console.height - ROWS - len(lines) - 3
    return Group(*lines, *_picture(snapshot, min(console.width, WIDEST), rows), listed)


def _picture(snapshot: Snapshot, columns: int, rows: int) -> list[Segments]:
    """Two pixels to each character, with the number of each track that matters beside its boat."""
    if snapshot.picture is None or snapshot.detection is None or rows < 4:
        return []
    scene = snapshot.detection.scene
    scale = min(columns / scene.width_px, 2 * rows / scene.height_px)
    columns, rows = int(scene.width_px * scale), int(scene.height_px * scale / 2)
    small = (
        cv2.resize(snapshot.picture, (columns, 2 * rows), interpolation=cv2.INTER_AREA) // 4 * 4
    )  # fewer styles to parse
    colours = [[f"#{bytes(pixel).hex()}" for pixel in row] for row in small.tolist()]
    cells = [
        [
            Segment("\N{UPPER HALF BLOCK}", Style.parse(f"{upper} on {lower}"))
            for upper, lower in zip(*pair, strict=True)
        ]
        for pair in zip(colours[::2], colours[1::2], strict=True)
    ]
    listed = {vessel.track_id for vessel in snapshot.in_view[:ROWS]}
    for ship in (ship for ship in snapshot.detection if ship.track_id in listed):
        row, start = min(int(ship.y_px * scale / 2), rows - 1), int((ship.x_px + ship.length_px / 2) * scale) + 1
        for column, letter in zip(range(start, columns), str(ship.track_id), strict=False):
            cells[row][column] = Segment(
                letter, Style.parse(f"bold {COLOURS[ship.ais_status]} on {colours[2 * row][column]}")
            )
    return [Segments([*row, Segment.line()]) for row in cells]
