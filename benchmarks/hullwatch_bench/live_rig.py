"""All that is around a station on a stream, on loopback: a drone, an AIS receiver, a broker and a subscriber."""

from __future__ import annotations

import json
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import paho.mqtt.client as paho
import pyais
from paho.mqtt.enums import CallbackAPIVersion

from hullwatch.scenes.demo_flight import DemoFlight
from hullwatch.station.live.simulation import AIS_S, HOST, TELEMETRY_S, free_port, mavlink_of, transponders
from hullwatch_bench.rtsp import PATH, Encoded, Publisher, listening, program, rtsp_server

USER, PASSWORD = "bridge", "s3cret-Of-the-drone"
TOPIC = "bench"


class Switch:
    """Something that can be cut and restored."""

    def __init__(self, run: Callable[[], AbstractContextManager[Any]]) -> None:
        self._run, self._running = run, ExitStack()

    def restore(self) -> None:
        self._running.enter_context(self._run())

    def cut(self) -> None:
        self._running.close()


@contextmanager
def repeating(work: Callable[[], None]) -> Iterator[None]:
    """In a thread, for as long as the block runs. Each call waits for its own turn."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            work()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Rig:
    """The drone flies `clip` again and again. `emitted` has the Unix time at which each frame left the camera."""

    def __init__(self, folder: Path, flight: DemoFlight, clip: list[Encoded], fps: int) -> None:
        self._folder, self._flight, self._clip, self._fps = folder, flight, clip, fps
        self._rtsp, self._ais, self._mqtt = free_port(), free_port(), free_port()
        self._mavlink, self._began = free_port(socket.SOCK_DGRAM), time.monotonic()
        self.emitted: dict[int, float] = {}
        self.switches = {
            "camera": Switch(self._camera),
            "telemetry": Switch(self._telemetry),
            "ais": Switch(self._receiver),
            "broker": Switch(self._relay),
        }
        self._broker = free_port()

    @property
    def arguments(self) -> list[str]:
        """For `hullwatch watch`."""
        feeds = ["--telemetry", f"udp://{HOST}:{self._mavlink}", "--ais", f"tcp://{HOST}:{self._ais}"]
        return [f"rtsp://{USER}:{PASSWORD}@{HOST}:{self._rtsp}/{PATH}", *feeds, "--takeoff-height", "0"]

    @property
    def broker_address(self) -> str:
        return f"mqtt://{HOST}:{self._mqtt}/{TOPIC}"

    @contextmanager
    def running(self, on_message: Callable[[float, dict[str, Any]], None]) -> Iterator[None]:
        """`on_message` is given each message that the broker passes on, after the Unix time at which it came."""
        settings = self._folder / "mosquitto.conf"
        settings.write_text(
            f"listener {self._broker} {HOST}\nallow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\n"
        )
        with ExitStack() as stack:
            stack.enter_context(
                listening([program("mosquitto"), "-c", settings], self._broker, self._folder / "broker.log")
            )
            client = paho.Client(CallbackAPIVersion.VERSION2)
            client.on_message = lambda _, __, message: on_message(time.time(), json.loads(message.payload))
            client.connect(HOST, self._broker)
            client.subscribe(f"{TOPIC}/targets")
            client.loop_start()
            stack.callback(client.loop_stop)
            stack.callback(client.disconnect)
            for switch in self.switches.values():
                stack.callback(switch.cut)
                switch.restore()
            yield

    def _flown_s(self) -> float:
        return (time.monotonic() - self._began) % (len(self._clip) / self._fps)

    @contextmanager
    def _camera(self) -> Iterator[None]:
        number = 0

        def emit() -> None:
            nonlocal number
            time.sleep(max(self._began + number / self._fps - time.monotonic(), 0))
            self.emitted[number] = time.time()
            publisher.send(self._clip[number % len(self._clip)], number / self._fps)
            number += 1

        with rtsp_server(self._folder, self._rtsp, USER, PASSWORD), closing(Publisher(self._rtsp)) as publisher:
            number = (int(time.monotonic() - self._began) + 1) * self._fps  # a key frame
            with repeating(emit):
                yield

    @contextmanager
    def _telemetry(self) -> Iterator[None]:
        def send() -> None:
            pose = self._flight.pose(self._flown_s())
            link.sendto(mavlink_of(pose, time.monotonic() - self._began), (HOST, self._mavlink))
            time.sleep(TELEMETRY_S)

        with socket.socket(type=socket.SOCK_DGRAM) as link, repeating(send):
            yield

    @contextmanager
    def _receiver(self) -> Iterator[None]:
        listeners: list[socket.socket] = []

        def send() -> None:
            with suppress(TimeoutError):
                listeners.append(server.accept()[0])
            reports: list[Any] = [
                {"type": 1, "mmsi": mmsi, "lon": lon, "lat": lat, "speed": speed, "course": course}
                for mmsi, _, (lon, lat, speed, course) in transponders(self._flight, self._flown_s())
            ]
            text = "".join(f"{line}\r\n" for one in reports for line in pyais.encode_dict(one, sentence_type="VDM"))
            for listener in listeners:
                with suppress(OSError):
                    listener.sendall(text.encode())

        with socket.create_server((HOST, self._ais)) as server:
            server.settimeout(AIS_S)
            with repeating(send):
                yield
        for listener in listeners:
            listener.close()

    @contextmanager
    def _relay(self) -> Iterator[None]:
        """The station's link to the broker. The broker stays up behind it, so the subscriber misses nothing."""
        peers: dict[socket.socket, socket.socket] = {}

        def pass_on() -> None:
            for link in select.select([server, *peers], [], [], 0.1)[0]:
                if link is server:
                    near, far = server.accept()[0], socket.create_connection((HOST, self._broker))
                    peers.update({near: far, far: near})
                    for end in (near, far):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                elif link in peers:
                    with suppress(OSError):
                        if data := link.recv(1 << 16):
                            peers[link].sendall(data)
                            continue
                    peers.pop(other := peers.pop(link)).close()
                    other.close()

        with socket.create_server((HOST, self._mqtt)) as server, repeating(pass_on):
            yield
        for link in peers:
            link.close()
