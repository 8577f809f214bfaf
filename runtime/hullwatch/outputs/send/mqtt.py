"""The link to an MQTT broker. A message leaves the queue only when the broker has acknowledged it."""

from __future__ import annotations

import re
import secrets
import socket
import time
from typing import Any, cast
from urllib.parse import unquote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from hullwatch.outputs.send.destination import Destination
from hullwatch.outputs.send.link import CONNECT_S, POLL_S, STALL_S, Link, Queued
from hullwatch.outputs.send.sockets import tls_context

KEEPALIVE_S = 15
IN_FLIGHT = 100
ACKNOWLEDGEMENT_POLL_S = 0.02


class MqttLink(Link):
    """Each connection has a new client, so that the link's queue is the only one, and its order is kept."""

    def __init__(self, destination: Destination, station: str) -> None:
        super().__init__(destination)
        level = re.sub(r"[^\w.-]", "_", station)
        self._topic = unquote(destination.address.path[1:]) or f"hullwatch/{level}"
        self._tls = tls_context(destination) if destination.tls else None
        self._client_id = f"hullwatch{secrets.token_hex(7)}"  # 23 characters, which every broker must accept
        self._window = 0  # how many messages the broker takes unacknowledged; none until it accepts the connection
        self._refusal = ""
        self._unacknowledged: dict[int, Queued] = {}
        self._may_publish = self._may_announce = True

    def _session(self) -> None:
        self._window, self._refusal, self._unacknowledged = 0, "", {}
        client, address = self._client(), self.destination.address
        try:
            client.connect(address.host, address.port or 0, KEEPALIVE_S)
            cast(socket.socket, client.socket()).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            deadline_s = time.monotonic() + CONNECT_S
            while not self._window:
                self._poll(client, POLL_S, deadline_s)
            if self._may_announce:
                online = client.publish(f"{self._topic}/status", "online", qos=1, retain=True)
                while not online.is_published():
                    self._poll(client, POLL_S, deadline_s + CONNECT_S)
            if self._may_publish:
                self._up()
            self._pump(client)
            if self._may_announce:
                client.publish(f"{self._topic}/status", "offline", qos=1, retain=True)
            client.disconnect()
        finally:
            if (stream := client.socket()) is not None:
                stream.close()

    def _pump(self, client: paho.Client) -> None:
        asked_s = time.monotonic()
        while not self._stopping.is_set():
            while len(self._unacknowledged) < self._window:
                if (queued := self._take(0 if self._unacknowledged else POLL_S)) is None:
                    break
                asked_s = time.monotonic()
                sent = client.publish(f"{self._topic}/targets", b"".join(queued.message.parts), qos=1)
                self._unacknowledged[sent.mid] = queued
            if self._unacknowledged:
                self._poll(client, ACKNOWLEDGEMENT_POLL_S, asked_s + 2 * STALL_S)
            else:
                self._poll(client, 0)

    def _poll(self, client: paho.Client, wait_s: float, deadline_s: float | None = None) -> None:
        failed = client.loop(wait_s)
        if self._refusal:
            raise ConnectionError(self._refusal)
        if failed:
            raise ConnectionError("the connection was lost" if self._window else "the broker closed the connection")
        if deadline_s is not None and time.monotonic() > deadline_s:
            raise TimeoutError("the broker does not answer")

    def _client(self) -> paho.Client:
        protocol = paho.MQTTv5 if self.destination.version == "5" else paho.MQTTv311
        client = paho.Client(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol, reconnect_on_failure=False
        )
        client.connect_timeout, client.max_inflight_messages = CONNECT_S, IN_FLIGHT
        client.username_pw_set(self.destination.address.user, self.destination.address.password)
        if self._may_announce:
            client.will_set(f"{self._topic}/status", "offline", retain=True)
        if self._tls is not None:
            client.tls_set_context(self._tls)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        return client

    def _on_connect(self, client: paho.Client, user_data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            hint = "; add ?version=3.1.1" * (reason == "Unsupported protocol version")
            self._refusal = f"the broker refused the connection: {reason}{hint}"
        else:
            self._window = min(getattr(properties, "ReceiveMaximum", IN_FLIGHT), IN_FLIGHT)

    def _on_publish(self, client: paho.Client, user_data: Any, mid: int, reason: Any, properties: Any) -> None:
        if (queued := self._unacknowledged.pop(mid, None)) is None:
            # It answers for the status. Mosquitto 2.0.20 also hangs up on a refusal, so that must not be repeated.
            self._may_announce = not reason.is_failure
            return
        self._may_publish = not reason.is_failure
        if self._may_publish:
            self._up()
            self._delivered(queued)
        else:
            self._refusal = f"the broker refused a message to {self._topic}/targets: {reason}"
