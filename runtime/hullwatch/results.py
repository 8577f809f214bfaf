"""What a detection gives: ships, and a record of what was and was not examined."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hullwatch.errors import HullwatchError
from hullwatch.geometry import Georeference
from hullwatch.options import AS_STORED, Reading
from hullwatch.text import counted

if TYPE_CHECKING:
    from hullwatch.scenes.in_memory import InMemory

SMALL_UP_TO_M2 = 20
LARGE_FROM_M2 = 200
AREA_NOT_APPLIED = "the scene has no place on the map, so --aoi and --land could not apply"
INCOMPLETE = "the product came without"
IN_PIXELS = "it stays in pixels"
OUT_OF_REACH = "near the horizon ships are seen from the side, so they may be missed and are placed only roughly"
CLOUDY_FROM = 0.1
PROPERTIES = (
    "id", "source", "time", "frame", "score", "x_px", "y_px", "length_px", "width_px", "lon", "lat",
    "length_m", "width_m", "area_m2", "axis_deg", "size_class", "quad", "ais_status", "mmsi",
    "vessel_name", "video_frame", "video_s", "ais_distance_m", "ais_age_s", "ais_speed_kn", "ais_course_deg",
    "vessel_type", "track_id", "speed_kn", "course_deg", "position_error_m",
)  # fmt: skip


def size_class(area_m2: float) -> str:
    return "small" if area_m2 <= SMALL_UP_TO_M2 else "large" if area_m2 >= LARGE_FROM_M2 else "medium"


@dataclass(frozen=True, slots=True, eq=False)
class Ship:
    """One vessel. docs/results.md gives the meaning of each field.

    `outline` and `quad` are (n, 2) arrays in the ship's `frame`, not closed. `outline` is a valid polygon and runs
    anticlockwise when y points up. Across the antimeridian its longitudes run on past 180 or -180.
    """

    id: str
    source: str
    time: str | None
    frame: str
    score: float
    x_px: float
    y_px: float
    length_px: float
    width_px: float
    lon: float | None
    lat: float | None
    length_m: float | None
    width_m: float | None
    area_m2: float | None
    axis_deg: float
    size_class: str | None
    quad: np.ndarray
    outline: np.ndarray
    outline_px: np.ndarray
    ais_status: str = "no_data"
    mmsi: int | None = None
    vessel_name: str | None = None
    video_frame: int | None = None
    video_s: float | None = None
    ais_distance_m: float | None = None
    ais_age_s: float | None = None
    ais_speed_kn: float | None = None
    ais_course_deg: float | None = None
    vessel_type: str | None = None
    track_id: int | None = None
    speed_kn: float | None = None
    course_deg: float | None = None
    position_error_m: float | None = None

    def properties(self) -> dict[str, Any]:
        """The properties that a result gives this ship, as plain values that `json.dumps` takes."""
        return {name: getattr(self, name) for name in PROPERTIES} | {"quad": self.quad.tolist()}

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        from hullwatch.outputs.notebook import geo_features

        return geo_features([self])[0]

    def __repr__(self) -> str:
        length = f"{self.length_px:.0f} px" if self.length_m is None else f"{self.length_m:.1f} m"
        place = (
            f"x {self.x_px:.0f}, y {self.y_px:.0f}" if self.lon is None else f"lon {self.lon:.5f}, lat {self.lat:.5f}"
        )
        return f"<Ship {self.id}: {length} at {place}, score {self.score:.2f}{f', MMSI {self.mmsi}' * bool(self.mmsi)}>"


@dataclass(frozen=True)
class SceneRecord:
    """How a scene was looked at. The four shares add up to 1."""

    source: str
    time: str | None
    frame: str
    width_px: int
    height_px: int
    gsd_m: float | None
    ships: int
    examined: float
    nodata: float
    masked: float
    screened: float
    oversize: int  # things that the model marked, but that are too large to be ships
    zoom: float  # how much the scene was enlarged for the model
    smallest_ship_m: float | None
    assumed: tuple[str, ...]
    model: Mapping[str, str]  # name, version, checksum, backend, precision
    video_frame: int | None = None
    video_s: float | None = None
    ais: Mapping[str, Any] | None = None  # what the AIS log held for this scene
    time_error_s: float = 0.0  # how far the true time of imaging may be from `time`
    cloud: float | None = None  # the fraction of the imaged area that a product says is under cloud
    part: str | None = None  # which scene it is of a file that holds several
    ignored: int = 0  # detections that --ignore left out as fixed things
    unexamined: Mapping[str, Any] | None = field(default=None, repr=False)  # where; see `scenes.unexamined`
    camera: Mapping[str, Any] | None = field(default=None, repr=False)  # the pose and lens that placed a picture
    tracked_by: str | None = None  # what told the camera's motion since the frame before: telemetry, pictures or ships

    @property
    def looked_at(self) -> float:
        """The share that the model or its screen saw."""
        return self.examined + self.screened

    def doubts(self) -> list[str]:
        """Reasons not to read a lack of ships as an empty sea."""
        doubts = []
        if self.nodata == 1:
            doubts.append("every pixel is nodata, so nothing was examined")
        elif not self.looked_at:
            doubts.append("it lies wholly outside the area of interest or on land, so nothing was examined")
        doubts += [note for note in (AREA_NOT_APPLIED, OUT_OF_REACH) if note in self.assumed]
        doubts += [note for note in self.assumed if INCOMPLETE in note]
        if self.cloud is not None and self.cloud >= CLOUDY_FROM:
            doubts.append(f"{self.cloud:.0%} of it is under cloud, which may hide ships")
        if self.oversize:
            doubts.append(f"{self.oversize} marked area(s) too large to be ships were left out; they may hide some")
        return doubts


@dataclass(frozen=True)
class UnseenVessel:
    """A vessel whose AIS track puts it in the scene at the time of imaging, but that no ship was matched to."""

    source: str
    mmsi: int
    vessel_name: str | None
    lon: float
    lat: float
    x_px: float
    y_px: float
    length_m: float | None
    gap_s: float  # from the time of imaging to its nearest report
    ais_speed_kn: float | None = None
    ais_course_deg: float | None = None
    vessel_type: str | None = None


@dataclass(frozen=True, eq=False)
class Detection:
    """The ships of one scene, top to bottom. Iterating over it gives the ships."""

    ships: tuple[Ship, ...]
    scene: SceneRecord
    path: Path | None = None  # None for an array
    reading: Reading = AS_STORED  # with `path`, what `scenes.inputs.reopen` needs to show the same picture
    georef: Georeference | None = field(default=None, repr=False)
    unseen: tuple[UnseenVessel, ...] = ()
    image: InMemory | None = None  # in place of `path`, the caller's own image
    thumbnail: np.ndarray | None = None  # of a video's frame, until tracking has taken the camera's motion from it

    @property
    def can_reopen(self) -> bool:
        return self.path is not None or self.image is not None

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        from hullwatch.outputs.notebook import geo_features

        return {"type": "FeatureCollection", "features": geo_features(self.ships)}

    def to_geopandas(self) -> Any:
        """A GeoDataFrame with a row for each ship: in WGS 84, or in pixels with no CRS. It needs GeoPandas."""
        from hullwatch.outputs.notebook import to_geopandas

        return to_geopandas(self)

    def plot(self, ax: Any = None, *, image: Any = None) -> Any:
        """Draw the scene in its pixels, with its ships outlined and what was not examined tinted. Returns the axes.

        It needs Matplotlib. A detection does not keep a bare array, so give that again as `image`.
        """
        from hullwatch.outputs.notebook import plot

        return plot(self, ax, image)

    def __repr__(self) -> str:
        scene = self.scene
        found = f"{counted(len(self), 'ship')}, {int(100 * scene.looked_at + 1e-6)}% examined"
        return f"<Detection of {scene.source!r}: {'; '.join([found, *scene.doubts()])}>"

    def __iter__(self) -> Iterator[Ship]:
        return iter(self.ships)

    def __len__(self) -> int:
        return len(self.ships)

    def __getitem__(self, index: int) -> Ship:
        return self.ships[index]


@dataclass(frozen=True)
class Failure:
    """An input that could not be examined, in a batch that went on without it."""

    source: str
    error: str
    cause: HullwatchError | None = field(default=None, compare=False, repr=False)  # where it arose in this process
