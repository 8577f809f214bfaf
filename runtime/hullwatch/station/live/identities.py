"""AIS for a stream. Matching a frame costs more than tracking it, so between matches each track keeps its identity."""

from __future__ import annotations

import math
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hullwatch.ais import AisLog
from hullwatch.ais.excerpt import Excerpt, Query, query_for
from hullwatch.ais.status import NO_DATA, compare
from hullwatch.results import Detection

if TYPE_CHECKING:
    from hullwatch.scenes.area import Area

MATCH_EVERY_S = 1.0
READING_SHARE = 0.05  # of the time, which reading the log may take
HOLD_S = 10.0  # for which a name outlasts frames that cannot confirm it, as when two boats pass close


class _Known(NamedTuple):
    fields: dict[str, Any]
    time_s: float


class Identities:
    def __init__(self, source: Path | str, area: Area | None) -> None:
        self.log, self._area = AisLog(source, strict=False), area
        self._tracks: dict[int, _Known] = {}
        self._matched_s = self._read_at = -math.inf
        self._excerpt = Excerpt(
            source.name if isinstance(source, Path) else source, None, (math.inf, -math.inf), (), {}
        )
        self._thread = ThreadPoolExecutor(1, "hullwatch-excerpt")
        self._reading: Future[None] | None = None

    def close(self) -> None:
        self.log.close()  # which cuts a long read short
        self._thread.shutdown()

    def add_to(self, detection: Detection, time_s: float, fresh: bool) -> Detection:
        """A tracked frame with its AIS fields. It is matched anew if it must be `fresh`, or if it has a new track."""
        new = any(ship.track_id is not None and ship.track_id not in self._tracks for ship in detection)
        if fresh or new or time_s - self._matched_s >= MATCH_EVERY_S:
            return self._match(detection, time_s)
        known = (self._tracks.get(ship.track_id or 0) for ship in detection)
        ships = (replace(ship, **own.fields) if own else ship for ship, own in zip(detection, known, strict=True))
        return replace(detection, ships=tuple(ships))

    def _read(self, query: Query | None) -> None:
        began = time.monotonic()
        self._excerpt = self.log.excerpt(query)
        self._read_at = began + min(max((time.monotonic() - began) / READING_SHARE, MATCH_EVERY_S / 2), HOLD_S)

    def _excerpt_for(self, query: Query | None) -> Excerpt:
        """The latest. A busy feed or a large log takes long to read, and no frame waits for that."""
        if self._reading is not None and self._reading.done():
            self._reading.result()
            self._reading = None
        if self._reading is None and time.monotonic() >= self._read_at:
            self._reading = self._thread.submit(self._read, query)
        return self._excerpt

    def _match(self, detection: Detection, time_s: float) -> Detection:
        query, self._matched_s = query_for(detection), time_s
        detection = compare(detection, query, self._excerpt_for(query), self._area)
        named = {ship.mmsi: ship.track_id for ship in detection if ship.mmsi}
        self._tracks = {
            track: known
            for track, known in self._tracks.items()
            if time_s - known.time_s <= HOLD_S and named.get(known.fields["mmsi"], track) == track
        }
        ships = list(detection)
        for place, ship in enumerate(ships):
            before = self._tracks.get(ship.track_id or 0)
            if ship.mmsi is None and before and before.fields["mmsi"]:
                age_s = round(before.fields["ais_age_s"] + time_s - before.time_s, 1)
                ships[place] = replace(ship, **before.fields | {"ais_age_s": age_s})
            elif ship.track_id is not None:
                self._tracks[ship.track_id] = _Known({name: getattr(ship, name) for name in NO_DATA}, time_s)
        mmsis, counts = {ship.mmsi for ship in ships}, Counter(ship.ais_status for ship in ships)
        unseen = tuple(vessel for vessel in detection.unseen if vessel.mmsi not in mmsis)
        tally = {status: counts[status] for status in ("matched", "unmatched", "no_data")} | {"unseen": len(unseen)}
        scene = replace(detection.scene, ais={**(detection.scene.ais or {}), **tally})
        return replace(detection, ships=tuple(ships), scene=scene, unseen=unseen)
