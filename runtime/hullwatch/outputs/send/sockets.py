"""Links over plain sockets and standard output."""

from __future__ import annotations

import logging
import math
import os
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress
from typing import Any

from hullwatch.errors import InputError
from hullwatch.outputs.send.destination import Destination
from hullwatch.outputs.send.link import CONNECT_S, POLL_S, STALL_S, Link, Message

# UDP is paced, because a receiver drops what does not fit in its buffer of a few hundred datagrams.
BURST, PAUSE_S = 20, 0.01
LOOK_UP_EVERY_S = 60.0
SEND_BUFFER = 32_768  # small, so that targets wait in the queue, where newer ones replace them
SETTLE_S = 0.2
MOST_DISPLAYS = 16
DISPLAY_STALL_S = 1.0  # the longest that one display may hold up the others


def look_up(destination: Destination) -> tuple[socket.AddressFamily, Any]:
    """IPv4 is preferred: bridge equipment listens on it, and UDP would not tell us of a wrong choice."""
    choices = socket.getaddrinfo(destination.address.host, destination.address.port, type=socket.SOCK_DGRAM)
    family, _, _, _, peer = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
    return family, peer


def check_udp(destination: Destination) -> None:
    """`--udp` refuses a name that is unknown at the start, where `--send` waits for it."""
    try:
        look_up(destination)
    except OSError as error:
        raise InputError(f"cannot use --udp {destination.address.host}: {error.strerror or error}") from error


def tls_context(destination: Destination) -> ssl.SSLContext:
    """The server's certificate and name are always checked: against `ca`, or else the system's authorities."""
    reading = destination.ca
    try:
        context = ssl.create_default_context(cafile=destination.ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as before Python 3.13; it refuses many home-made authorities
        if reading := destination.cert:
            context.load_cert_chain(reading, destination.key, password="")  # with None, OpenSSL would prompt for one
    except OSError as error:
        files = f"{reading} and {destination.key}" if destination.key and reading == destination.cert else reading
        cause = "PEM is needed, and a key that fits and has no passphrase" if isinstance(error, ssl.SSLError) else None
        raise InputError(f"--send {destination} cannot use {files}: {cause or error.strerror}") from error
    return context


def tune(stream: socket.socket) -> None:
    """Send at once, and notice a pulled cable in seconds where TCP would take a quarter of an hour."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", STALL_S), ("TCP_KEEPINTVL", CONNECT_S), ("TCP_USER_TIMEOUT", 2000 * STALL_S)):
        if hasattr(socket, name):
            stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), math.ceil(value))


def _write(stream: socket.socket, data: bytes, timeout_s: float) -> None:
    """First discard what the peer sent: a TAK server or a multiplexer talks, and its closing shows only in a read."""
    stream.setblocking(False)
    with suppress(BlockingIOError, ssl.SSLWantReadError):
        for _ in range(64):
            if not stream.recv(1 << 16):
                raise ConnectionResetError("the other end closed the connection")
    stream.settimeout(timeout_s)
    if data:
        stream.sendall(data)


class UdpLink(Link):
    """What cannot be sent is dropped, because it would be stale by the time that the network came back."""

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        self.failures = 0  # scenes, or spells of a stream, whose targets could not be sent
        self._failed_source: str | None = None
        self._socket: socket.socket | None = None
        self._peer: Any = None
        self._open_at_s = -math.inf
        self._datagrams = 0

    def _may_deliver(self) -> bool:
        return time.monotonic() - self._progress_s < STALL_S  # each message is tried, even after a failure

    def _session(self) -> None:
        self._up()
        while not self._stopping.is_set():
            if queued := self._take():
                self._delivered(queued, self._try(queued.message))
        self._close_socket()

    def _try(self, message: Message) -> bool:
        try:
            if message.source != self._failed_source and self._socket is None:
                self._open_at_s = -math.inf
            if time.monotonic() >= self._open_at_s:
                self._open()
            if self._socket is None:
                return False
            for datagram in message.parts:
                self._socket.sendto(datagram, self._peer)
                self._datagrams += 1
                if self._datagrams % BURST == 0:
                    time.sleep(PAUSE_S)
        except OSError as error:
            self._failure = error.strerror or str(error)
            if message.source != self._failed_source:
                self._failed_source, self.failures = message.source, self.failures + 1
                self._log(logging.WARNING, "udp_failed", f"took no targets: {self._failure}", scene=message.source)
            return False
        self._failed_source = None
        self._up()
        return True

    def _open(self) -> None:
        """A failed lookup can take seconds, so it is not repeated for each target."""
        self._close_socket()
        try:
            family, self._peer = look_up(self.destination)
            with ExitStack() as stack:
                udp = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
                udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                if self.destination.interface:
                    udp.bind((self.destination.interface, 0))
                    udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(udp.getsockname()[0]))
                udp.settimeout(CONNECT_S)
                stack.pop_all()
            self._socket = udp
        finally:
            self._open_at_s = time.monotonic() + (LOOK_UP_EVERY_S if self._socket else CONNECT_S)

    def _close_socket(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None


class TcpLink(Link):
    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        self._tls = tls_context(destination) if destination.tls else None

    def _session(self) -> None:
        address = self.destination.address
        with ExitStack() as stack:
            stream = stack.enter_context(socket.create_connection((address.host, address.port or 0), CONNECT_S))
            tune(stream)
            if self._tls is not None:
                name = self.destination.name or address.host
                stream = stack.enter_context(self._tls.wrap_socket(stream, server_hostname=name))
            # A server that is full, or that refuses our certificate under TLS 1.3, says so only after the handshake.
            self._stopping.wait(SETTLE_S)
            _write(stream, b"", STALL_S)
            self._up()
            while not self._stopping.is_set():
                queued = self._take()
                _write(stream, b"".join(queued.message.parts) if queued else b"", STALL_S)
                if queued:
                    self._delivered(queued)


class ListeningLink(Link):
    """For displays that make the connection themselves. Targets wait in the queue until there is one."""

    def _session(self) -> None:
        address, displays = self.destination.address, list[socket.socket]()
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        with closing(socket.create_server((address.host, address.port or 0), family=family)) as server:
            try:
                while not self._stopping.is_set():
                    self._up("up" if displays else "listening")
                    server.settimeout(0 if displays else POLL_S)
                    with suppress(BlockingIOError, TimeoutError, ConnectionError):
                        displays.append(server.accept()[0])
                        tune(displays[-1])
                    if len(displays) > MOST_DISPLAYS:
                        displays.pop().close()
                    self._serve(displays)
            finally:
                for display in displays:
                    display.close()

    def _serve(self, displays: list[socket.socket]) -> None:
        queued = self._take() if displays else None
        for display in list(displays):
            try:
                _write(display, b"".join(queued.message.parts) if queued else b"", DISPLAY_STALL_S)
            except OSError:
                displays.remove(display)
                display.close()
        if queued:
            self._delivered(queued, bool(displays))


class StdoutLink(Link):
    """It writes to the descriptor, because a write stuck in `sys.stdout` would hold its lock and hang the exit."""

    def _session(self) -> None:
        if not self._failure:
            self._up()
        while not self._stopping.is_set():
            if queued := self._take():
                line = b"".join(queued.message.parts) + b"\n"
                while line:
                    line = line[os.write(1, line) :]
                self._up()
                self._delivered(queued)
