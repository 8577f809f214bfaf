"""Following a log's files into the store, while they grow, are rotated, truncated or replaced."""

from __future__ import annotations

import copy
import glob
import itertools
import math
import re
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from hullwatch.ais.csv_log import Header
from hullwatch.ais.log_file import READ_ERRORS, LogFile
from hullwatch.ais.parser import LogParser
from hullwatch.ais.reports import REPORT_EVERY_S, TIME, Batch
from hullwatch.ais.store import Store
from hullwatch.errors import OptionFileError
from hullwatch.options import matching_files

OPEN_ROTATED = 2  # a logger may go on writing to the old file for a while after a rotation
OPEN_MATCHING = 16  # of a pattern's files, those that changed last; any other is read again if it grows
_numbers = itertools.count(1)
_Version = tuple[int, int, int, int]  # a file's device, inode, size and modification time, which a renaming keeps


class _File:
    """One file on its way into the store. `problem` ends a sentence that begins with the log's name."""

    def __init__(self, path: Path, store: Store, header: Header | None, stop: threading.Event) -> None:
        self.path, self.file, self.parser, self._store, self._stop = path, LogFile(path), LogParser(header), store, stop
        self.source, self._last_line = next(_numbers), 0
        self.first_s, self.last_s = math.inf, -math.inf
        self.written_s = -math.inf  # the time of its last lines, which one with a wrong date does not change
        self.problem: str | None = None

    def close(self) -> None:
        self.file.close()

    def load(self, give_up: bool = False) -> None:
        """Read it for the first time. With `give_up`, stop as soon as it is clearly of no use."""
        self.update(give_up)
        if not self.problem and self.file.unfinished:
            # A finished file often lacks its last line break. If this one grows, the line is read again.
            self._last_line, parser = next(_numbers), copy.deepcopy(self.parser)
            self._add(self._last_line, parser.read([self.file.unfinished]))

    def update(self, give_up: bool = False) -> None:
        if self._stop.is_set() or not self.file.grown():
            return
        if self._last_line:
            self._store.remove(self._last_line)
            self._last_line = 0
        try:
            for lines in self.file.read():
                batch = self.parser.read(lines)
                self.problem = self.parser.problem(self.file.unfinished)
                self._add(self.source, batch)
                if (self.problem and give_up) or self._stop.is_set():
                    return
        except READ_ERRORS as error:
            self.problem = _unreadable(error)

    def record_truncation(self) -> None:
        """What was written between the last look and the truncation is lost."""
        if self.written_s > -math.inf:
            self._store.lose(self.written_s)

    def _add(self, source: int, batch: Batch) -> None:
        if len(times := batch.reports[:, TIME]):
            self.first_s, self.last_s = min(self.first_s, times.min()), max(self.last_s, times.max())
            self.written_s = float(np.sort(times[-3:])[(len(times[-3:]) - 1) // 2])
        self._store.add(source, batch)


class Follower(ABC):
    """Reads what a log has gained, each time that it is asked. Setting `stop` cuts a long read short."""

    def __init__(self, path: Path, store: Store, stop: threading.Event) -> None:
        self._path, self._store, self._stop = path, store, stop
        self._files: list[_File] = []  # those that are open, the newest last
        self._faulty: list[_File] = []
        self._seen: set[_Version] = set()
        self._started_s = time.time()
        self.problem: str | None = None

    def close(self) -> None:
        for file in self._files:
            file.close()

    @property
    def skipped(self) -> Counter[str]:
        return self._files[-1].parser.skipped if self._files else Counter()

    @property
    def assumes_utc(self) -> bool:
        return any(file.parser.assumes_utc for file in self._files)

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """The times of the files that could be read only in part. Any vessel may be in the lines that could not."""
        spans = [(file.first_s, file.last_s) for file in self._faulty if file.first_s < math.inf]
        return [(first_s - REPORT_EVERY_S, last_s + REPORT_EVERY_S) for first_s, last_s in spans]

    def catch_up(self, give_up: bool = False) -> None:
        was_empty = self._store.span_s[0] == math.inf
        try:
            for file in self._files:
                file.update()
            self.problem = self._look_for_new_files(give_up)
        except (*READ_ERRORS, OptionFileError) as error:
            self.problem = _unreadable(error)
        if was_empty and self._started_s - REPORT_EVERY_S < self._store.span_s[0] < math.inf:
            self._store.gaps.append((-math.inf, self._store.span_s[0]))  # it has only begun, and not heard everyone
        self._store.prune(spared=[file.source for file in self._files])

    @abstractmethod
    def _look_for_new_files(self, give_up: bool) -> str | None:
        """Read the files that are not open yet, and return the log's problem."""

    def _open(self, path: Path, header: Header | None, most_open: int) -> _File:
        self._files.append(_File(path, self._store, header, self._stop))
        while len(self._files) > most_open:
            self._files.pop(0).close()
        return self._files[-1]


class RotationFollower(Follower):
    """One name, whose file a logger or logrotate replaces now and then."""

    _replaced: _File | None = None  # until it is known whether the newest file is a correction of it

    def _look_for_new_files(self, give_up: bool) -> str | None:
        current = self._files[-1] if self._files else None
        truncated = current is not None and current.file.overwritten()
        if current and not truncated and (current.file.is_at(self._path) or current.file.move_to(self._path)):
            current.update()
        else:
            self._rotate(current, truncated, give_up)
        old, new = self._replaced, self._files[-1]
        if old and new.first_s < math.inf:
            self._replaced = None
            if new.first_s <= old.first_s <= old.last_s <= new.last_s:  # the same times again: it has the last word
                self._store.remove(old.source)
        self._faulty = [new] if new.problem else []
        return new.problem

    def _rotate(self, current: _File | None, truncated: bool, give_up: bool) -> None:
        others = self._rotated()
        unread = [other for other, version in others.items() if version not in self._seen]
        if current is None:  # of what was rotated away before the start, only the header is of use
            header, unread = _header_of(list(others)), []
        else:
            header = current.parser.header
            if truncated and any(current.file.move_to(other) for other in reversed(unread)):
                current.update()
            elif truncated:
                current.record_truncation()
        for other in unread:  # files that came and went between two looks
            if not any(file.file.is_at(other) for file in self._files):
                with closing(_File(other, self._store, header, self._stop)) as missed:
                    missed.load()
                header = missed.parser.header
        self._seen = set(others.values())
        spent = current is not None and current.file.overwritten()
        fresh = self._open(self._path, header, OPEN_ROTATED + spent)
        if current and current.first_s < math.inf:
            self._replaced = current
        if spent:
            self._files.pop(-2).close()
        fresh.load(give_up)

    def _rotated(self) -> dict[Path, _Version]:
        stem, suffix = re.escape(self._path.stem), re.escape(self._path.suffix)
        rotated = re.compile(rf"{stem}({suffix})?[._-](\d[\dT._-]*|old|bak)({suffix})?(\.(gz|bz2|xz|zst))?")
        paths = map(Path, glob.glob(f"{glob.escape(str(self._path.with_suffix('')))}?*"))
        return _oldest_first(path for path in paths if rotated.fullmatch(path.name))


class PatternFollower(Follower):
    """Every file that matches a pattern: those of a logger that names them by the hour, or of several receivers."""

    def _look_for_new_files(self, give_up: bool) -> str | None:
        if not (found := _oldest_first(matching_files(self._path))):
            raise OptionFileError("no file matches it")
        problems: dict[Path, str | None] = {}
        self._seen &= set(found.values())
        for path, version in found.items():
            try:
                if version not in self._seen:
                    self._read(path, give_up)
                    self._seen.add(version)
            except OSError as error:
                problems[path] = _unreadable(error)
        self._faulty = [file for file in self._faulty if file.problem and file.path in found]
        problems |= {file.path: file.problem for file in self._faulty}
        return next((f"has a file, {path.name}, that {problem}" for path, problem in problems.items()), None)

    def _read(self, path: Path, give_up: bool) -> None:
        header = self._files[-1].parser.header if self._files else None
        own = next((f for f in self._files if f.file.is_at(path) or (f.path == path and f.file.move_to(path))), None)
        if own:
            self._files.remove(own)
        if own and not own.file.overwritten():
            own.path = path
            self._files.append(own)
            own.update()
        else:
            if own:
                own.record_truncation()
                own.close()
            own = self._open(path, header, OPEN_MATCHING)
            own.load(give_up)
        self._faulty = [file for file in self._faulty if file.path != path] + ([own] if own.problem else [])


def follow(path: Path, store: Store, stop: threading.Event) -> Follower:
    return (PatternFollower if "*" in str(path) and not path.exists() else RotationFollower)(path, store, stop)


def _oldest_first(paths: Iterable[Path]) -> dict[Path, _Version]:
    found = {}
    for path in paths:
        with suppress(OSError):  # it may be renamed at any moment
            if path.is_file():
                status = path.stat()
                found[path] = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return dict(sorted(found.items(), key=lambda item: (item[1][-1], item[0])))


def _header_of(paths: list[Path]) -> Header | None:
    """That of the newest file that has one."""
    for path in reversed(paths[-20:]):
        parser = LogParser()
        with suppress(*READ_ERRORS), closing(LogFile(path)) as file:
            parser.read(next(file.read(), [])[:20])
        if parser.header:
            return parser.header
    return None


def _unreadable(error: Exception) -> str:
    return f"cannot be read: {getattr(error, 'strerror', None) or error}"
