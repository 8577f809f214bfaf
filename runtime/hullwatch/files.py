"""Files and folders that appear whole or not at all, and the cache of what can be made again."""

from __future__ import annotations

import errno
import hashlib
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hullwatch.errors import OutputError

log = logging.getLogger(__name__)

CACHE_ENTRIES = 64  # of each kind. One size of scene can take ten OpenVINO networks, of under 1 MB each
PROBE_BYTES = 1 << 16


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`. What is written there replaces `path` only if the block completes."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())  # or a power cut could leave the new name on an empty file
        draft.replace(path)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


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
            for old in sorted(self.path.parent.iterdir(), key=os.path.getmtime)[:-CACHE_ENTRIES]:
                old.unlink()
        except (OutputError, OSError) as error:
            log.debug("not cached: %s", error)


def make_folder(folder: Path) -> None:
    """With its parents, so that it survives a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def is_full(folder: Path) -> bool:
    """Whether a small file cannot be written for lack of space. Only a trial also finds quotas and a lack of inodes."""
    try:
        with tempfile.TemporaryFile(dir=next(filter(Path.is_dir, (folder, *folder.parents))), prefix=".") as file:
            file.write(os.urandom(PROBE_BYTES))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return False
