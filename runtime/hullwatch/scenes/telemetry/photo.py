"""A photograph's camera, from the EXIF and XMP that DJI, Autel and Parrot drones write."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Mapping
from datetime import timedelta

from hullwatch.options import CameraOptions
from hullwatch.scenes.camera import Lens
from hullwatch.scenes.exif import Exif
from hullwatch.scenes.placing import place
from hullwatch.scenes.scene import Scene
from hullwatch.scenes.telemetry.sample import AIRFRAME_YAW_ERROR_DEG, Sample, complete, unplaced
from hullwatch.scenes.times import NO_ZONE, parse_time

LEAP_SECONDS = 18.0  # a drone's "UTC" may be its receiver's GPS time, which is this far ahead
SHORTEST_MM, LONGEST_MM = 10, 5000  # equivalent focal lengths; a shorter one is a fisheye's
CALIBRATED_ERROR = 0.01
CROPPED_FROM = 0.02  # the change of shape that resizing alone does not make
_QUARTER_TURNS = {1: 0, 6: 1, 3: 2, 8: 3}  # clockwise, by EXIF orientation; the others are mirrored
_NUMBER = re.compile(r"([-+]?\d{1,20}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,2})?)(?:/([1-9]\d{0,20}))?")

Tags = Mapping[str, str]


def place_photo(scene: Scene, exif: Exif, options: CameraOptions) -> Scene:
    """Give an upright scene the time and the place that its metadata and the options allow."""
    tags = exif.tags
    if scene.georef is not None or not tags:
        return scene
    _set_time(scene, tags, options.utc_offset)
    if not options.camera or "gpslatitude" not in tags:
        return scene
    turns = _QUARTER_TURNS.get(exif.orientation if 1 <= exif.orientation <= 8 else 1)
    if turns is None or "projectiontype" in tags:
        placement = unplaced("it is mirrored, or is a panorama")
    else:
        placement = complete(_sample(tags, scene.height, scene.width, turns), options)
    scene.assumed = (*scene.assumed, *placement.notes)
    if placement.pose and placement.lens:
        place(scene, placement.pose, placement.lens)
    if scene.georef is not None and scene.time is None and "datetimeoriginal" in tags:
        scene.assumed = (*scene.assumed, NO_ZONE)
    return scene


def _set_time(scene: Scene, tags: Tags, utc_offset: float | None) -> None:
    if scene.time is not None and not scene.time_error_s:
        return
    if time := parse_time(tags.get("utcatexposure", "")):
        scene.time, scene.time_error_s = time, LEAP_SECONDS
    elif utc_offset is not None and (time := parse_time(tags.get("datetimeoriginal", ""))):
        scene.time, scene.time_error_s = time - timedelta(hours=utc_offset), 0.0


def _sample(tags: Tags, height: int, width: int, turns: int) -> Sample:
    """The tags describe the picture as stored, and the sample is for it after `turns` quarter turns clockwise."""
    yaw, pitch, roll = (_value(tags, f"gimbal{axis}degree", f"camera{axis}degree") for axis in ("yaw", "pitch", "roll"))
    if yaw == pitch == roll == 0:  # what some models write in place of the gimbal's angles
        yaw = pitch = roll = None
    airframe_yaw = _value(tags, "flightyawdegree")
    if yaw == 0 and not roll and abs(math.remainder(airframe_yaw or 0, 360)) > AIRFRAME_YAW_ERROR_DEG:
        yaw = None  # it is unrecorded, or counts from the nose; a gimbal hardly ever points due north by chance
    if yaw is None and tags.get("gpsimgdirectionref") == "T":
        yaw = _value(tags, "gpsimgdirection")
    if turns % 2:
        height, width = width, height
    lens = _lens(tags, height, width)
    for _ in range(turns):
        lens, height, width = lens and _turned(lens, height, width), width, height
    return Sample(
        lon=_degrees(tags, "gpslongitude", "W"),
        lat=_degrees(tags, "gpslatitude", "S"),
        above_takeoff_m=_value(tags, "relativealtitude", "abovegroundaltitude"),
        yaw_deg=yaw,
        pitch_deg=pitch,
        roll_deg=0.0 if roll is None else roll - 90 * turns,
        airframe_yaw_deg=airframe_yaw,
        lens=lens,
    )


def _lens(tags: Tags, height: int, width: int) -> Lens | None:
    """None for a picture that was cropped or zoomed digitally, of which the focal length no longer tells."""
    full_width, full_height = _value(tags, "pixelxdimension"), _value(tags, "pixelydimension")
    if full_width and full_height and abs(full_width / full_height * height / width - 1) > CROPPED_FROM:
        return None
    if (_value(tags, "digitalzoomratio") or 1) > 1.01:
        return None
    focal_mm = _value(tags, "focallengthin35mmfilm") or 0
    nominal = Lens.from_35mm(focal_mm, width / height) if SHORTEST_MM <= focal_mm <= LONGEST_MM else None
    calibrated = _calibrated(tags, 2 * (_value(tags, "calibratedopticalcenterx") or 0) or full_width or 0)
    # A calibration is in the pixels of the whole sensor, which another mode or a second camera may not have.
    low, high = (0.8 * nominal.focal, 1.25 * nominal.focal) if nominal else (SHORTEST_MM / 36, LONGEST_MM / 36)
    if calibrated and low < calibrated.focal < high and max(map(abs, calibrated.centre + calibrated.distortion)) < 1:
        return calibrated
    return nominal


def _calibrated(tags: Tags, full_width: float) -> Lens | None:
    """DJI's factory calibration. Its distortion applies unless the camera has taken that out itself."""
    if full_width <= 0:
        return None
    numbers = _numbers(tags.get("dewarpdata", "").partition(";")[2])
    if len(numbers) == 9 and min(numbers[:2]) > 0 and _value(tags, "dewarpflag") == 0:
        focal_x, focal_y, right, down = (number / full_width for number in numbers[:4])
        return Lens((focal_x + focal_y) / 2, (right, down), tuple(numbers[4:]), CALIBRATED_ERROR)
    focal_px = _value(tags, "calibratedfocallength") or 0
    return Lens(focal_px / full_width) if focal_px > 0 else None


def _turned(lens: Lens, height: int, width: int) -> Lens:
    """The lens of a picture of this size, once that is turned a quarter clockwise."""
    (right, down), (k1, k2, p1, p2, k3), scale = lens.centre, lens.distortion, width / height
    centre = -down * scale, right * scale
    return dataclasses.replace(lens, focal=lens.focal * scale, centre=centre, distortion=(k1, k2, p2, -p1, k3))


def _degrees(tags: Tags, name: str, negative: str) -> float | None:
    """From signed degrees, or degrees, minutes and seconds with a hemisphere after them or in a tag of its own."""
    text = tags.get(name, "").strip()
    if not 1 <= len(parts := _numbers(text)) <= 3 or "nan" in text:
        return None
    size = sum(abs(part) / 60**place for place, part in enumerate(parts))
    return -size if text[0] == "-" or negative in (text[-1], tags.get(f"{name}ref", "")[:1]) else size


def _value(tags: Tags, *names: str) -> float | None:
    return next((numbers[0] for name in names if (numbers := _numbers(tags.get(name, "")))), None)


def _numbers(text: str) -> list[float]:
    return [number for top, bottom in _NUMBER.findall(text) if math.isfinite(number := float(top) / int(bottom or 1))]
