"""A camera on loopback: H.264 from FFmpeg, published frame by frame to MediaMTX, so that each frame's time is known."""

from __future__ import annotations

import json
import re
import shutil
import socket
import struct
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hullwatch.errors import HullwatchError, UnavailableError
from hullwatch.station.live.simulation import HOST

PATH = "drone"
START_S = 30.0
_DELIMITER = b"\0\0\0\1\x09"  # the NAL unit that begins each frame
_PAYLOAD_BYTES, _PAYLOAD_TYPE, _FRAGMENT, _CLOCK_HZ = 1400, 96, 28, 90_000
_SDP = (
    f"v=0\r\no=- 0 0 IN IP4 {HOST}\r\ns=drone\r\nc=IN IP4 {HOST}\r\nt=0 0\r\nm=video 0 RTP/AVP {_PAYLOAD_TYPE}\r\n"
    f"a=rtpmap:{_PAYLOAD_TYPE} H264/{_CLOCK_HZ}\r\na=fmtp:{_PAYLOAD_TYPE} packetization-mode=1\r\na=control:video\r\n"
)

Encoded = list[bytes]  # a frame's NAL units


def program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise UnavailableError(f"{name} is not on PATH; docs/development.md says where to get it")
    return path


def encode(frames: Iterable[np.ndarray], size: tuple[int, int], fps: int, file: Path, mbit_s: float) -> list[Encoded]:
    """As a drone sends it: High profile at a constant rate, no B-frames, and a key frame each second."""
    command = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {size[1]}x{size[0]} -r {fps} -i - -pix_fmt yuv420p"
    command += f" -c:v libx264 -preset superfast -tune zerolatency -b:v {mbit_s}M -maxrate {mbit_s}M -bufsize {mbit_s}M"
    command += f" -x264-params keyint={fps}:scenecut=0:aud=1:sliced-threads=0 -f h264"
    with subprocess.Popen([program("ffmpeg"), *command.split(), file], stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for rgb in frames:
            ffmpeg.stdin.write(rgb.tobytes())
    if ffmpeg.returncode:
        raise HullwatchError("ffmpeg could not encode the clip; it needs libx264")
    return [re.split(b"\0{2,3}\1", frame)[1:] for frame in file.read_bytes().split(_DELIMITER)[1:]]


@contextmanager
def listening(command: Sequence[object], port: int, log: Path) -> Iterator[None]:
    """Run a server for as long as the block does. It ends with SIGKILL, as in a power cut."""
    with log.open("ab") as file, subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + START_S
            while not _accepts(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise HullwatchError(f"{command[0]} did not start: {log.read_text(errors='replace')[-300:]}")
                time.sleep(0.02)
            yield
        finally:
            server.kill()


@contextmanager
def rtsp_server(folder: Path, port: int, user: str, password: str) -> Iterator[None]:
    """Anyone on this machine may publish, and only `user` may read."""
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": f"{HOST}:{port}",
        "rtspTransports": ["tcp"],
        "writeQueueSize": 4096,
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": user, "pass": password, "permissions": [{"action": "read"}]},
        ],
        "paths": {PATH: {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with listening([program("mediamtx"), folder / "mediamtx.yml"], port, folder / "mediamtx.log"):
        yield


class Publisher:
    """RTP over the RTSP connection, with H.264 packed as RFC 6184 says."""

    def __init__(self, port: int) -> None:
        self._link, self._sequence = socket.create_connection((HOST, port), START_S), 0
        self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"rtsp://{HOST}:{port}/{PATH}"
        self._request(1, f"ANNOUNCE {url}", f"Content-Type: application/sdp\r\nContent-Length: {len(_SDP)}", _SDP)
        reply = self._request(2, f"SETUP {url}/video", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1;mode=record")
        self._request(3, f"RECORD {url}", re.findall(r"Session: [^;\r]+", reply)[0])

    def close(self) -> None:
        self._link.close()

    def send(self, frame: Encoded, seconds: float) -> None:
        payloads, packets = [payload for unit in frame for payload in _payloads(unit)], []
        for number, payload in enumerate(payloads, 1):
            self._sequence = (self._sequence + 1) % 2**16
            kind, stamp = _PAYLOAD_TYPE | 0x80 * (number == len(payloads)), round(seconds * _CLOCK_HZ) % 2**32
            packets += [
                struct.pack(">cBHBBHII", b"$", 0, 12 + len(payload), 0x80, kind, self._sequence, stamp, 1),
                payload,
            ]
        self._link.sendall(b"".join(packets))

    def _request(self, number: int, line: str, headers: str, body: str = "") -> str:
        self._link.sendall(f"{line} RTSP/1.0\r\nCSeq: {number}\r\n{headers}\r\n\r\n{body}".encode())
        if not (reply := self._link.recv(4096).decode(errors="replace")).startswith("RTSP/1.0 200"):
            raise HullwatchError(f"the RTSP server refused {line}: {reply[:40]}")
        return reply


def _payloads(unit: bytes) -> Iterator[bytes]:
    if len(unit) <= _PAYLOAD_BYTES:
        yield unit
        return
    for at in range(1, len(unit), _PAYLOAD_BYTES):
        ends = 0x80 * (at == 1) | 0x40 * (at + _PAYLOAD_BYTES >= len(unit))
        yield bytes([unit[0] & 0xE0 | _FRAGMENT, ends | unit[0] & 0x1F]) + unit[at : at + _PAYLOAD_BYTES]


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((HOST, port))
