"""Frames of a video, as scenes."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.errors import InputError
from hullwatch.scenes.file_checks import opened

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"})
THUMBNAIL_PX = 640
MISSING_S = 1.0  # a container's length includes its sound, which may run on a little after the last frame
# A playlist under a video's name could otherwise make FFmpeg fetch from the network, or read other files.
_FFMPEG_OPTIONS = "protocol_whitelist;none|format_whitelist;mov,matroska,avi,mpeg,mpegts"
CAPTURE_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"  # OpenCV takes FFmpeg's options from this variable alone
_OPENING = threading.Lock()


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float  # from the first frame
    progress: float  # the fraction of the video that precedes this frame
    rgb: np.ndarray


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def thumbnail_of(picture: np.ndarray) -> np.ndarray:
    """An 8-bit RGB or grey picture, grey and small: enough to tell how the camera moves from one frame to the next."""
    if picture.dtype != np.uint8 or not picture.size or picture.shape[2:] not in ((), (3,)) or picture.ndim < 2:
        raise InputError(f"a frame must be 8-bit RGB or grey, not {picture.dtype} of {picture.shape}")
    grey = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    factor = math.ceil(max(grey.shape) / THUMBNAIL_PX)
    return cv2.resize(grey, [math.ceil(side / factor) for side in grey.shape[::-1]], interpolation=cv2.INTER_AREA)


def read_frames(path: Path, fps: float) -> Iterator[Frame]:
    """The first frame in each 1/`fps` of a second. A video that breaks off raises after its last good frame."""
    with _capture(path) as video:
        count, rate = video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)
        length_s = _length_s(video)
        number, seconds, last_slot = 0, 0.0, -1
        while video.grab():
            seconds = max(video.get(cv2.CAP_PROP_POS_MSEC) / 1000, 0) or number / (rate or 1)
            if (slot := int(seconds * fps + 1e-6)) != last_slot:
                yield Frame(number, round(seconds, 3), min(number / max(count, 1), 1), _retrieve(video, path, number))
            number, last_slot = number + 1, slot
        if not number or (number < count - 1 and seconds < length_s - MISSING_S):
            raise InputError(
                f"{path}: the video is cut off or damaged: {seconds:.1f} s of {length_s:.1f} s could be read"
            )


def length_s(path: Path) -> float:
    with _capture(path) as video:
        return _length_s(video)


def _length_s(video: cv2.VideoCapture) -> float:
    """0 where the container does not say."""
    count, rate = video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)
    return count / rate if count > 0 and rate > 0 else 0


def read_frame(path: Path, number: int) -> np.ndarray:
    with _capture(path) as video:
        video.set(cv2.CAP_PROP_POS_FRAMES, number)
        video.grab()
        return _retrieve(video, path, number)


def _retrieve(video: cv2.VideoCapture, path: Path, number: int) -> np.ndarray:
    decoded, bgr = video.retrieve()
    if not decoded:
        raise InputError(f"{path}: frame {number} cannot be decoded")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    with opened(path) as file:
        with _files_only():
            video = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
        try:
            if not video.isOpened():
                raise InputError(f"{path}: it is cut off, or is no MP4, MOV, Matroska, AVI or MPEG video")
            yield video
        finally:
            video.release()


@contextmanager
def _files_only() -> Iterator[None]:
    """The options hold only while a file is opened. Left set, they would block every stream in this process."""
    with _OPENING:
        before = os.environ.get(CAPTURE_OPTIONS)
        os.environ[CAPTURE_OPTIONS] = _FFMPEG_OPTIONS
        try:
            yield
        finally:
            if before is None:
                del os.environ[CAPTURE_OPTIONS]
            else:
                os.environ[CAPTURE_OPTIONS] = before
