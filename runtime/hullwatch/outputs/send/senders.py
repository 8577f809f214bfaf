"""All of a station's links behind one object, whose calls never wait for a peer."""

from __future__ import annotations

import logging
import math
import platform
import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from hullwatch.outputs.send.destination import Destination, Position, parse_destinations
from hullwatch.outputs.send.formats import FORMATS, Format, Viewpoint
from hullwatch.outputs.send.link import Link, Message
from hullwatch.outputs.send.sockets import ListeningLink, StdoutLink, TcpLink, UdpLink, check_udp
from hullwatch.outputs.send.targets import SEEN, Target, TrackTable, scene_targets
from hullwatch.results import Detection, Ship

log = logging.getLogger(__name__)

CLOSE_S = 5.0
SWEEP_S = 1.0


class _Peer(NamedTuple):
    link: Link
    format: Format
    tracks: TrackTable


class Senders(AbstractContextManager["Senders"]):
    """With no destinations it opens nothing, and every call does nothing. Any thread may call it.

    `station` names the sender in CoT, JSON and MQTT topics; None stands for the host's name. A certificate that
    cannot be read raises `InputError` here. All later trouble shows in `states` and `problems`, and is logged.
    """

    def __init__(self, destinations: Iterable[Destination], station: str | None = None) -> None:
        station, run = station or platform.node(), secrets.token_hex(4)
        self._peers = [
            _Peer(_link(one, station), FORMATS[one.scheme.format](one, station, run), TrackTable(one.every))
            for one in destinations
        ]
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._viewpoint = Viewpoint()
        self._unplaced: str | None = None
        for peer in self._peers:
            peer.link.start()
        if self._peers:
            threading.Thread(target=self._sweep, name="send lost", daemon=True).start()

    def send(
        self,
        ships: Sequence[Ship],
        ended: Iterable[int] = (),
        *,
        camera: Position | None = None,
        own_ship: Position | None = None,
    ) -> None:
        """Queue one frame of a stream. Call it for every frame: each link takes what is due.

        Ships with no `track_id` are left out. `ended` holds the ids of the tracks that are now lost. Positions are
        (longitude, latitude). `own_ship` is where the chart display is, which TTM needs: `AisLog.own_ship`, or the
        place of a fixed camera, but never a drone's.
        """
        with self._lock:
            self._viewpoint = Viewpoint(camera, own_ship)
            self._update(ships, list(ended), time.monotonic())

    def send_scene(self, detection: Detection) -> None:
        """Queue every ship of a scene, numbered from 1."""
        with self._lock:
            self._unplaced = None
            for peer in self._peers:
                targets = scene_targets(self._usable(peer, detection.ships))
                if heading := peer.format.scene(detection):
                    peer.link.put([Message(heading, detection.scene.source)])
                self._put(peer, targets, Viewpoint())

    def send_file(self, detections: Sequence[Detection]) -> None:
        """Queue the scenes of one file. A video counts as one, which holds each tracked vessel as it was last seen."""
        if not detections or detections[0].scene.video_frame is None:
            for detection in detections:
                self.send_scene(detection)
            return
        tracked = [ship for frame in detections for ship in frame if ship.track_id is not None]
        # A place wins over a later sighting that has none, as when the telemetry ends before the video.
        last = {ship.track_id: ship for ship in (*tracked, *(ship for ship in tracked if ship.lat is not None))}
        self.send_scene(Detection(tuple(last.values()) or detections[-1].ships, detections[-1].scene))

    def states(self) -> list[dict[str, Any]]:
        """For health.json, each link's `address`, `state`, `problem`, `queued`, `sent` and `dropped`."""
        return [peer.link.state() for peer in self._peers]

    def problems(self) -> list[str]:
        return [state["problem"] for state in self.states() if state["problem"]]

    @property
    def udp_failures(self) -> int:
        return sum(peer.link.failures for peer in self._peers if isinstance(peer.link, UdpLink))

    def flush(self, timeout_s: float = math.inf) -> bool:
        """Wait until each link has delivered its queue or is down. False if the time ran out first."""
        deadline_s = time.monotonic() + timeout_s
        return all(peer.link.flush(deadline_s) for peer in self._peers)

    def close(self) -> None:
        """Say that every track is lost, and give the links a few seconds to deliver what they hold."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._update((), (), math.inf)
        self.flush(CLOSE_S)
        for peer in self._peers:
            peer.link.close()

    def __len__(self) -> int:
        return len(self._peers)

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _sweep(self) -> None:
        while not self._closed.wait(SWEEP_S):
            self._update((), (), time.monotonic())

    def _update(self, ships: Sequence[Ship], ended: Sequence[int], now_s: float) -> None:
        with self._lock:
            for peer in self._peers:
                self._put(peer, peer.tracks.update(self._usable(peer, ships), ended, now_s), self._viewpoint)

    def _usable(self, peer: _Peer, ships: Sequence[Ship]) -> Sequence[Ship]:
        placed = [ship for ship in ships if ship.lat is not None] if peer.format.needs_place else ships
        if len(placed) < len(ships) and self._unplaced != ships[0].source:
            self._unplaced = ships[0].source
            log.warning("%s has no place on the map, so its ships were not sent as targets", self._unplaced)
        return placed

    def _put(self, peer: _Peer, targets: Sequence[Target], viewpoint: Viewpoint) -> None:
        messages = []
        for target in targets:
            track = None if target.status == SEEN else target.ship.track_id
            messages.append(Message(peer.format.target(target, viewpoint), target.ship.source, track))
        if messages:
            peer.link.put(messages)


def open_senders(send: Iterable[str], udp: str | None = None, station: str | None = None) -> Senders:
    """From the values of `--send` and `--udp`. An address that can never work raises `InputError`."""
    for destination in parse_destinations([], udp):
        check_udp(destination)
    return Senders(parse_destinations(send, udp), station)


def _link(destination: Destination, station: str) -> Link:
    if destination.scheme.transport == "mqtt":
        from hullwatch.outputs.send.mqtt import MqttLink

        return MqttLink(destination, station)
    kinds = {"udp": UdpLink, "tcp": TcpLink, "listen": ListeningLink, "stdout": StdoutLink}
    return kinds[destination.scheme.transport](destination)
