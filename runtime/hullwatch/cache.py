"""Where hullwatch keeps what it can make again."""

from __future__ import annotations

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from hullwatch.atomic import atomic_path
from hullwatch.errors import OutputError

log = logging.getLogger(__name__)

KEPT = 16


def cache_folder() -> Path:
    """`$HULLWATCH_CACHE`, or `hullwatch` in the user's XDG cache folder. It may not exist yet."""
    if chosen := os.environ.get("HULLWATCH_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "hullwatch"


class CachedBytes:
    """One of the few entries of a kind that were used last. One that is damaged, or cannot be kept, is absent."""

    def __init__(self, kind: str, *key: object) -> None:
        self.path = cache_folder() / kind / hashlib.sha256(ascii(key).encode()).hexdigest()

    def read(self) -> bytes | None:
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self.path)
        digest, content = stored[:32], stored[32:]
        return content if hashlib.sha256(content).digest() == digest else None

    def write(self, content: bytes) -> None:
        try:
            with atomic_path(self.path) as draft:
                draft.write_bytes(hashlib.sha256(content).digest() + content)
            for old in sorted(self.path.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
                old.unlink()
        except (OutputError, OSError) as error:
            log.debug("not cached: %s", error)
