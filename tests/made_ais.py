"""Harbours and AIS logs in metres east and north of one place, laid out by PROJ and encoded by pyais."""

import dataclasses
import time
from datetime import datetime, timezone
from functools import cache, reduce
from operator import xor

import numpy as np
import pyproj
from pyais.encode import encode_dict
from rasterio.transform import Affine

from hullwatch.ais import AisLog
from hullwatch.scenes.georef import Georef
from made_detections import box, made_detection

NOON = 1714996800  # 2024-05-06T12:00:00Z
KNOTS = 3600 / 1852  # in a metre a second
SIDE_M = 60_000
HEADER = "MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading,VesselName,Length\n"
_ELLIPSOID = pyproj.Geod(ellps="WGS84")


@dataclasses.dataclass(frozen=True)
class Sea:
    lon: float = 4.0
    lat: float = 52.0

    def place(self, east, north):
        return _ELLIPSOID.fwd(self.lon, self.lat, np.degrees(np.arctan2(east, north)), np.hypot(east, north))[:2]

    def scene(self, *hulls, **record):
        """Each hull is (east, north), and then perhaps its length and its axis. A pixel is a metre."""
        blank = made_detection([box(10, 10, 20, 20)], corner=(4, 52), size=(SIDE_M, SIDE_M), georef=_georef(self))
        ships = []
        for east, north, length, axis in ((*hull, *(40.0, 90.0)[len(hull) - 2 :]) for hull in hulls):
            lon, lat = self.place(east, north)
            size = {"length_m": length, "width_m": length / 6, "axis_deg": axis}
            ships.append(dataclasses.replace(blank[0], lon=lon, lat=lat, **size))
        record = {"time": iso(0) + "Z", "gsd_m": 1.0, "ships": len(ships), **record}
        return dataclasses.replace(blank, ships=tuple(ships), scene=dataclasses.replace(blank.scene, **record))

    def row(self, mmsi, after_s, east, north, knots="", course="", heading="", name="", length=""):
        lon, lat = self.place(east, north)
        return f"{mmsi},{iso(after_s)},{lat:.7f},{lon:.7f},{knots},{course},{heading},{name},{length}\n"

    def sentence(self, mmsi, east, north, type=1, **fields):
        lon, lat = self.place(east, north)
        return encoded(type=type, mmsi=mmsi, lon=lon, lat=lat, **fields)[0]


@cache
def _georef(sea):
    crs = f"+proj=aeqd +lon_0={sea.lon} +lat_0={sea.lat} +datum=WGS84"
    return Georef(SIDE_M, SIDE_M, crs=crs, transform=Affine(1, 0, -SIDE_M / 2, 0, -1, SIDE_M / 2))


def iso(after_s):
    return f"{datetime.fromtimestamp(NOON + after_s, timezone.utc):%Y-%m-%dT%H:%M:%S}"


def encoded(**fields):
    return encode_dict(fields, sentence_type="VDM")


def checked(text):
    return f"{text}*{reduce(xor, text.encode()):02X}"


def tagged(tags, sentence):
    return f"\\{checked(tags)}\\{sentence}"


def timed(sentence, after_s=0):
    return tagged(f"c:{NOON + after_s}", sentence) + "\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def until(condition, limit_s=30):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def match(path, text, detection):
    path.write_bytes(text.encode())
    with AisLog(path) as log:
        return log.match(detection)


def verdicts(detection):
    return [ship.mmsi or ship.ais_status for ship in detection]
