"""The decoder process: one connection to a stream. It decodes every frame, and hands over only those asked for."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import cv2
import numpy as np

from hullwatch.station.child import die_before_station
from hullwatch.station.live.clock import ArrivalClock
from hullwatch.station.live.frames import MOST_PIXELS, Frame, SharedFrames

OPEN_S, READ_S = 10.0, 5.0
FRESH_S = 0.15  # a frame that is later than this has newer ones queued behind it
BLIND_S = 0.5  # but one is handed over at least this often
BEHIND_S = 2.0  # after frames have been this late for as long, a new connection is the quicker way to the present
ENDED, BEHIND = "it stopped sending", "frames come faster than they can be decoded, or their timestamps are wrong"


def main(requests_fd: int, answers_fd: int) -> None:
    """Each request is a slot to fill, and its answer is a `Frame`. The last answer may be why there are no more."""
    die_before_station()
    requests, answers = Connection(requests_fd, writable=False), Connection(answers_fd, readable=False)
    with suppress(EOFError, BrokenPipeError):
        url, frames_fd, widest_px = requests.recv()
        cv2.setNumThreads(1)
        settings = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: int(OPEN_S * 1000),
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: int(READ_S * 1000),
            cv2.CAP_PROP_N_THREADS: min(max(cv2.getNumberOfCPUs() // 2, 1), 3),  # each further one holds back a frame
        }
        video = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [number for pair in settings.items() for number in pair])
        if video.isOpened():
            answers.send(_decode(video, SharedFrames(frames_fd), widest_px or math.inf, requests, answers))


def _decode(
    video: cv2.VideoCapture, frames: SharedFrames, widest_px: float, requests: Connection, answers: Connection
) -> str:
    clock, number, bgr = ArrivalClock(), -1, None
    handed_s, late_from_s = time.monotonic(), math.inf
    now = handed_s
    # After a timeout, OpenCV gives the frames that the codec held back, each after another.
    while video.grab() and time.monotonic() - now < READ_S:
        now, number = time.monotonic(), number + 1
        arrived_s = clock.time_of(video.get(cv2.CAP_PROP_POS_MSEC) / 1000, now)
        late_from_s = math.inf if clock.lag_s < BEHIND_S else min(late_from_s, now)
        if now - late_from_s > BEHIND_S:
            return BEHIND
        newest = clock.lag_s < FRESH_S and not clock.catching_up
        if (newest or (now - handed_s > BLIND_S and clock.lag_s < BEHIND_S)) and requests.poll():
            decoded, bgr = video.retrieve(bgr)
            if not decoded:
                break
            shown = bgr if bgr.shape[1] <= widest_px else _shrunk(bgr, int(widest_px))
            height, width = shown.shape[:2]
            if height * width > MOST_PIXELS:
                return f"its frames of {width} x {height} pixels are too large; give --frame-width 3840 or less"
            frame = Frame(requests.recv(), height, width, number, arrived_s)
            cv2.cvtColor(shown, cv2.COLOR_BGR2RGB, frames.rgb(frame))
            answers.send(frame)
            handed_s = now
    return ENDED


def _shrunk(image: np.ndarray, width: int) -> np.ndarray:
    """Averaging is quick only at a factor of two, and below that a linear resize hardly aliases."""
    size = width, max(round(image.shape[0] * width / image.shape[1]), 1)
    while image.shape[1] >= 2 * width and image.shape[0] > 1:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size)
