"""The finished scenes of an interrupted archive, kept beside its result until that is whole."""

from __future__ import annotations

import dataclasses
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.errors import InputError, OutputError
from hullwatch.geometry import Georeference
from hullwatch.options import Reading
from hullwatch.results import Detection, Failure, SceneRecord, Ship, UnseenVessel
from hullwatch.scenes import open_scene
from hullwatch.scenes.camera import CameraGeoref

FORMAT = 2  # format 1 differs only in its keys
_ARRAYS = ("quad", "outline", "outline_px")


class Journal:
    """Packed results by key. A key stands for a file's state and every option, so a stale entry is never found."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._guard():
            self._database = sqlite3.connect(path, isolation_level=None)
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version not in (0, 1, FORMAT):
                raise InputError(f"{path} has journal format {version}, and this hullwatch reads {FORMAT}; upgrade it")
            self._database.executescript(
                f"PRAGMA user_version = {FORMAT};"
                "CREATE TABLE IF NOT EXISTS scenes (key TEXT PRIMARY KEY, whole INTEGER NOT NULL, packed BLOB NOT NULL)"
            )

    def finished(self) -> set[str]:
        with self._guard():
            return {key for (key,) in self._database.execute("SELECT key FROM scenes WHERE whole")}

    def put(self, key: str, whole: bool, packed: bytes) -> None:
        with self._guard():
            self._database.execute("INSERT OR REPLACE INTO scenes VALUES (?, ?, ?)", (key, whole, packed))

    def get(self, key: str) -> bytes:
        with self._guard():
            return self._database.execute("SELECT packed FROM scenes WHERE key = ?", (key,)).fetchone()[0]

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OutputError(f"cannot use the journal {self.path}: {error}; deleting it starts afresh") from error


def pack(results: Iterable[Detection | Failure]) -> bytes:
    """One file's results as compressed JSON, which unlike a pickle can be read back without running code."""
    entries = [
        {"failure": [result.source, result.error]}
        if isinstance(result, Failure)
        else {
            "scene": vars(result.scene),
            "unseen": [vars(vessel) for vessel in result.unseen],
            "ships": [{f.name: getattr(ship, f.name) for f in dataclasses.fields(ship)} for ship in result],
        }
        for result in results
    ]
    return zlib.compress(json.dumps(entries, default=np.ndarray.tolist).encode(), 1)


def unpack(packed: bytes, path: Path, reading: Reading) -> Iterator[Detection | Failure]:
    for entry in json.loads(zlib.decompress(packed)):
        if "failure" in entry:
            yield Failure(*entry["failure"])
            continue
        record = SceneRecord(**entry["scene"] | {"assumed": tuple(entry["scene"]["assumed"])})
        georef: Georeference | None = None
        if record.camera:
            georef = CameraGeoref.from_record(record.camera, record.height_px, record.width_px)
        elif record.frame == "wgs84":
            try:
                with open_scene(path, reading, record.part) as scene:
                    georef = scene.georef
            except InputError as error:
                yield Failure(record.source, str(error))
                continue
        unseen = tuple(UnseenVessel(**vessel) for vessel in entry["unseen"])
        yield Detection(tuple(map(_ship, entry["ships"])), record, path, reading, georef, unseen)


def _ship(fields: dict[str, Any]) -> Ship:
    fields.update({name: np.array(fields[name], float) for name in _ARRAYS})
    return Ship(**fields)
