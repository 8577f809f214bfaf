"""The part of a log that one scene is matched against. It pickles, so the log may be kept in another process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from hullwatch.ais.plane import Plane, distance_m
from hullwatch.ais.reports import COLUMNS, LONLAT, MMSI, TIME, StaticData
from hullwatch.ais.store import BLOCK_S, Store
from hullwatch.ais.tracks import WINDOW_S, Tracks
from hullwatch.results import Detection
from hullwatch.scenes.camera import CameraGeoref

MAX_TIME_ERROR_S = 1800.0
AROUND_M = 50_000.0  # beyond the scene: how far a fast ship goes within the window
GRID_DEG, GRID_M = 0.1, 10_000.0  # queries are rounded to this, so that a video's frames share one


class Query(NamedTuple):
    time_s: float
    time_error_s: float
    lon: float
    lat: float
    radius_m: float


@dataclass(frozen=True)
class Excerpt:
    log: str
    problem: str | None
    span_s: tuple[float, float]
    gaps: tuple[tuple[float, float], ...]  # the times of which lines are or may be lost
    skipped: Mapping[str, int]
    tracks: Tracks | None = None  # None without a query
    static_data: Mapping[int, tuple[StaticData, bool]] | None = None  # as `Store.static_data` gives it
    times_s: np.ndarray | None = None  # of the reports within the window, wherever they came from
    assumes_utc: bool = False

    def is_behind(self, time_s: float) -> bool:
        """Whether a live log may yet bring reports for a time."""
        return self.times_s is not None and not (self.times_s >= int(time_s)).any()


def unmatchable(detection: Detection) -> str | None:
    """Why no log could say anything of a scene."""
    scene = detection.scene
    if scene.frame != "wgs84":
        return "the scene has no place on the map"
    if scene.time is None:
        return "the scene has no time; give it with --time"
    if scene.time_error_s > MAX_TIME_ERROR_S:
        return "the scene's time may be hours out, as it is only the file's date; give the true one with --time"
    return None


def query_for(detection: Detection) -> Query | None:
    scene = detection.scene
    if unmatchable(detection) or not len(places := places_in(detection)):
        return None
    lon, lat = ((places[len(places) // 2] / GRID_DEG).round() * GRID_DEG).tolist()
    radius_m = np.ceil((distance_m(places, (lon, lat)).max() + AROUND_M) / GRID_M) * GRID_M
    time_s = datetime.fromisoformat(str(scene.time).replace("Z", "+00:00")).timestamp()
    return Query(time_s, scene.time_error_s, lon, lat, float(radius_m))


def places_in(detection: Detection) -> np.ndarray:
    """The longitudes and latitudes of a grid of points across the scene, or without that of its ships."""
    if detection.georef is None:
        return np.array([(ship.lon, ship.lat) for ship in detection], float).reshape(-1, 2)
    if isinstance(camera := detection.georef, CameraGeoref):  # its pixels near the horizon lie miles away
        return camera.lonlat(camera.reached)
    fractions = np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T
    places = detection.georef.lonlat(fractions * (detection.scene.width_px, detection.scene.height_px))
    return places[np.isfinite(places[:, 0])]


class Window:
    """The reports around the latest query. For a like query, only what the store has gained since is read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._key: object = None
        self._batches = self._read_to = 0
        self._reports, self._times_s = np.empty((0, len(COLUMNS))), np.empty(0)
        self._made: tuple[Tracks, dict[int, tuple[StaticData, bool]], np.ndarray] | None = None

    def around(self, query: Query) -> tuple[Tracks, dict[int, tuple[StaticData, bool]], np.ndarray]:
        store, reach_s = self._store, WINDOW_S + query.time_error_s
        blocks = int((query.time_s - reach_s) // BLOCK_S), int((query.time_s + reach_s) // BLOCK_S)
        if (key := (blocks, query[2:], store.removals)) != self._key:
            self._key, self._read_to, self._made = key, 0, None
            self._reports, self._times_s = self._reports[:0], self._times_s[:0]
        if self._made is None or self._batches != store.batches:
            tables, times = [self._reports], [self._times_s]
            for number, table in store.reports(*blocks, after=self._read_to):
                tables.append(table[distance_m(table[:, LONLAT], (query.lon, query.lat)) <= query.radius_m])
                times.append(np.unique(table[:, TIME].astype(np.int64)))
                self._read_to = max(self._read_to, number)
            self._reports, self._times_s = np.concatenate(tables), np.unique(np.concatenate(times))
            mmsis = np.unique(self._reports[:, MMSI]).astype(int).tolist()
            static_data = {mmsi: store.static_data(mmsi, query.time_s) for mmsi in mmsis}
            self._made = Tracks(self._reports, Plane(query.lon, query.lat)), static_data, self._times_s
            self._batches = store.batches
        return self._made
