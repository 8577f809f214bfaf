"""`AisLog` follows a log file or a live feed, and matches any number of scenes against it."""

from __future__ import annotations

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hullwatch.ais.excerpt import Excerpt, Query, Window, query_for
from hullwatch.ais.feed import Feed
from hullwatch.ais.follower import Follower, follow
from hullwatch.ais.reports import Batch
from hullwatch.ais.status import ASSUMED_UTC, compare
from hullwatch.ais.store import Store
from hullwatch.errors import OptionFileError
from hullwatch.options import ais_source
from hullwatch.results import Detection
from hullwatch.scenes.times import utc_text

if TYPE_CHECKING:
    from hullwatch.scenes.area import Area

log = logging.getLogger(__name__)

POLL_S = 0.5
STALE_S = 900.0
CLOSE_S = 1.0
ZONE_LINE = "`# times in Europe/Oslo`"


class AisLog(AbstractContextManager["AisLog"]):
    """An AIS log, a pattern of logs with a `*`, or a feed at `tcp://HOST:PORT` or `udp://:PORT`. See docs/ais.md.

    A thread follows it until it is closed, so close it or use it in a `with` block. A file that is of no use raises
    `InputError`, unless `strict` is false: then, like a feed that is down, it is only a `problem`.
    """

    def __init__(self, path: str | Path, *, strict: bool = True) -> None:
        self.path = ais_source(path)
        self._title = f"the AIS {'log' if isinstance(self.path, Path) else 'feed'} {self.path}"
        self._store, self._lock, self._stop = Store(), threading.Lock(), threading.Event()
        self._window = Window(self._store)
        self._store_problem: str | None = None
        self._warned: str | None = None
        self._warned_of_zone = False
        self._opened_s, self._looked = time.time(), False
        self._source = (
            follow(self.path, self._store, self._stop) if isinstance(self.path, Path) else Feed(self.path, self._add)
        )
        self._thread = threading.Thread(target=self._follow, name="hullwatch-ais", daemon=True)
        if strict and isinstance(self._source, Follower):
            with self._storing():
                self._source.catch_up(give_up=True)
            if problem := self.problem:
                self.close()
                raise OptionFileError(problem)
        self._thread.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop.set()
        with self._lock:
            if isinstance(self._source, Follower):
                self._source.close()
            self._store.close()
        if self._thread.is_alive():
            self._thread.join(CLOSE_S)  # one that is still connecting ends by itself

    @property
    def problem(self) -> str | None:
        """Why nothing more can be read just now: the file is gone or of no use, or the feed is down or silent."""
        problem = self._store_problem or self._source.problem
        return problem and f"{self._title} {problem}"

    @property
    def staleness(self) -> str | None:
        """Says so if it has brought no recent position, which is a problem only where scenes are live."""
        newest_s, now = self._store.newest_s, time.time()
        if newest_s > 0 and self._looked and now - newest_s > STALE_S:
            return f"{self._title} has no position later than {utc_text(newest_s, 'seconds')}"
        if newest_s < 0 and now - self._opened_s > STALE_S:
            return f"{self._title} has brought no position of the present since {utc_text(self._opened_s, 'seconds')}"
        return None

    @property
    def own_ship(self) -> tuple[float, float] | None:
        """The longitude and latitude that a live feed has just given for its own vessel, in a VDO or RMC sentence."""
        return self._source.own_ship if isinstance(self._source, Feed) else None

    def match(self, detection: Detection, area: Area | None = None) -> Detection:
        """The detection with its ships' AIS fields, the vessels that were not seen, and `scene.ais`.

        `area` is the `Detector.area` that it was made with. Whatever goes wrong with the log, the ships are kept.
        """
        query = query_for(detection)
        excerpt = self.excerpt(query)
        if excerpt.problem and excerpt.problem != self._warned:
            log.warning("%s", excerpt.problem)
        self._warned = excerpt.problem
        return compare(detection, query, excerpt, area)

    def excerpt(self, query: Query | None) -> Excerpt:
        """What `status.compare` needs of the log. A file is read to its end first."""
        name = self.path.name if isinstance(self.path, Path) else self.path
        self._catch_up()
        with self._storing():
            around = self._window.around(query) if query else ()
            gaps = (*self._store.all_gaps, *(self._source.gaps if isinstance(self._source, Follower) else ()))
            excerpt = Excerpt(name, self.problem, self._store.span_s, gaps, self._source.skipped, *around)
            if self._source.assumes_utc and not self._warned_of_zone:
                self._warned_of_zone = True
                log.warning("%s; if they are local, name the zone in a first line, as in %s", ASSUMED_UTC, ZONE_LINE)
            return replace(excerpt, assumes_utc=self._source.assumes_utc)
        return Excerpt(name, self.problem, self._store.span_s, (), {})

    def _follow(self) -> None:
        if isinstance(self._source, Feed):
            self._source.run(self._stop)
        while not self._stop.is_set():
            self._catch_up()
            self._stop.wait(POLL_S)

    def _catch_up(self) -> None:
        if isinstance(self._source, Follower):
            with self._storing():
                if not self._stop.is_set():
                    self._source.catch_up()
            self._looked = True

    def _add(self, batch: Batch, lost_from_s: float | None) -> None:
        with self._storing():
            if not self._stop.is_set():
                if lost_from_s is not None:
                    self._store.lose(lost_from_s)
                self._store.add(0, batch)
                self._store.prune()
        self._looked = True

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """Hold the store. If it fails, as on a full disk, that is the problem until something more is stored."""
        with self._lock:
            newest_s = self._store.newest_s
            try:
                yield
            except sqlite3.Error as error:
                self._store_problem = f"cannot be indexed: {error}; set TMPDIR to a disk with room"
                self._store.lose(self._store.newest_s)
            else:
                if self._store.newest_s > newest_s:
                    self._store_problem = None
