"""Frames in memory that the decoder, the worker and the station share, so that none is copied between them."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import tempfile
from typing import NamedTuple

import numpy as np

SLOTS = 4  # one being decoded, one ready, one with the worker, and one whose ships are being published
MOST_PIXELS = 4096 * 3072
_SLOT_BYTES = 3 * MOST_PIXELS


class Frame(NamedTuple):
    slot: int
    height: int
    width: int
    number: int  # counts every frame that was decoded
    arrived_s: float  # by `time.monotonic`, which all processes share, and without the network's jitter


class SharedFrames:
    """With no `fd` it makes the memory, of which only what is written is ever allocated."""

    def __init__(self, fd: int | None = None) -> None:
        if fd is None:
            if sys.platform == "linux":
                fd = ctypes.CDLL(None).memfd_create(b"hullwatch-frames", 0)  # some builds lack `os.memfd_create`
            else:
                with tempfile.TemporaryFile() as file:
                    fd = os.dup(file.fileno())
            os.ftruncate(fd, SLOTS * _SLOT_BYTES)
        self.fd = fd
        self._bytes = np.frombuffer(mmap.mmap(fd, SLOTS * _SLOT_BYTES), np.uint8).reshape(SLOTS, -1)

    def close(self) -> None:
        os.close(self.fd)

    def rgb(self, frame: Frame) -> np.ndarray:
        """A view, which holds until the slot is used again."""
        return self._bytes[frame.slot, : 3 * frame.height * frame.width].reshape(frame.height, frame.width, 3)
