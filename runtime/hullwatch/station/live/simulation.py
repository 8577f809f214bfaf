"""The drawn drone of `scenes.demo_flight` as a station meets it: a camera, MAVLink on loopback, and an AIS log."""

from __future__ import annotations

import math
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from hullwatch.scenes.camera import Pose
from hullwatch.scenes.demo import FIRST_MMSI
from hullwatch.scenes.demo_flight import BOATS, FOV_DEG, DemoFlight, Fix
from hullwatch.scenes.times import utc_text
from hullwatch.station.live.flight import YAW_IN_EARTH_FRAME
from hullwatch.station.live.frames import Frame, SharedFrames
from hullwatch.station.live.mavlink import pack

HOST = "127.0.0.1"
HEIGHT_PX, WIDTH_PX, FPS = 720, 1280, 12
TELEMETRY_S = 0.1
AIS_S, AIS_PAST_S = 2.0, 300  # a ship is called unmatched only once the log has run for some minutes


def free_port(kind: socket.SocketKind = socket.SOCK_STREAM) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def mavlink_of(pose: Pose, seconds: float) -> bytes:
    """What an autopilot, its gimbal and its camera would send of a pose with no roll."""
    yaw, pitch, boot = (
        math.radians(pose.yaw_deg) / 2,
        math.radians(pose.pitch_deg) / 2,
        {"time_boot_ms": int(seconds * 1e3)},
    )
    sin, cos = math.sin, math.cos
    turn = {
        "w": cos(yaw) * cos(pitch),
        "x": -sin(yaw) * sin(pitch),
        "y": cos(yaw) * sin(pitch),
        "z": sin(yaw) * cos(pitch),
    }
    place = {"lon": round(pose.lon * 1e7), "lat": round(pose.lat * 1e7), "relative_alt": round(pose.height_m * 1e3)}
    return (
        pack("GLOBAL_POSITION_INT", hdg=int(pose.yaw_deg * 100), **boot, **place)
        + pack("GIMBAL_DEVICE_ATTITUDE_STATUS", flags=YAW_IN_EARTH_FRAME, **boot, **turn)
        + pack("CAMERA_FOV_STATUS", hfov=FOV_DEG, **boot)
    )


def transponders(flight: DemoFlight, seconds: float) -> Iterator[tuple[int, str, Fix]]:
    """The MMSI, name and fix of each boat that transmits."""
    for boat in BOATS:
        if boat.name:
            yield boat.mmsi, boat.name, flight.fix(boat, seconds)
    for number, (lon, lat) in enumerate(flight.moored.tolist(), 1):
        yield FIRST_MMSI + 100 + number, f"BERTH {number}", Fix(lon, lat, 0, 0)


class DrawnCamera:
    """A `Camera` that draws each frame when it is asked for. `began` is the flight's start, by `time.monotonic`."""

    failure: str | None = None
    connections = 1

    def __init__(self, flight: DemoFlight, began: float, frames: SharedFrames) -> None:
        self._flight, self._began, self._frames, self._number = flight, began, frames, -1
        self._drawn, self._drawing = Pipe(duplex=False)
        self._thread = ThreadPoolExecutor(1, "hullwatch-demo")

    @property
    def waitables(self) -> list[Connection]:
        return [self._drawn]

    def ask(self, slot: int) -> None:
        self._thread.submit(self._draw, slot).add_done_callback(lambda done: self._drawing.send(done.result()))

    def poll(self) -> Frame | None:
        return self._drawn.recv() if self._drawn.poll() else None

    def close(self) -> None:
        self._thread.shutdown()
        self._drawn.close()
        self._drawing.close()

    def _draw(self, slot: int) -> Frame:
        time.sleep(max(self._began + (self._number + 1) / FPS - time.monotonic(), 0))
        seconds = time.monotonic() - self._began
        self._number = max(int(seconds * FPS), self._number + 1)
        frame = Frame(slot, HEIGHT_PX, WIDTH_PX, self._number, self._began + seconds)
        self._frames.rgb(frame)[:] = self._flight.frame(seconds, HEIGHT_PX, WIDTH_PX)
        return frame


@contextmanager
def transmitting(flight: DemoFlight, began: float, port: int, ais_log: Path) -> Iterator[None]:
    """Send MAVLink to a port on loopback, and write an AIS log, for as long as the block runs."""
    stop, began_s = threading.Event(), time.time() - time.monotonic() + began

    def ais_lines(seconds: float) -> str:
        when = utc_text(began_s + seconds, "milliseconds")
        return "".join(
            f"{mmsi},{when},{fix.lat:.7f},{fix.lon:.7f},{fix.speed_kn},{fix.course_deg:.1f},{name}\n"
            for mmsi, name, fix in transponders(flight, seconds)
        )

    def transmit() -> None:
        reported = -math.inf
        with socket.socket(type=socket.SOCK_DGRAM) as link, ais_log.open("a", buffering=1) as log:
            while not stop.wait(TELEMETRY_S):
                seconds = time.monotonic() - began
                link.sendto(mavlink_of(flight.pose(seconds), seconds), (HOST, port))
                if seconds - reported >= AIS_S:
                    log.write(ais_lines(reported := seconds))

    ais_log.parent.mkdir(parents=True, exist_ok=True)
    past = "".join(map(ais_lines, range(-AIS_PAST_S, 0, 5)))
    ais_log.write_text("MMSI,Time,Latitude,Longitude,SOG,COG,VesselName\n" + past)
    with ThreadPoolExecutor(1, "hullwatch-demo") as thread:
        running = thread.submit(transmit)
        try:
            yield
        finally:
            stop.set()
            running.result()
