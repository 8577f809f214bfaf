"""Drone photographs, videos and subtitles in the forms that drones write, of hulls drawn at known places."""

import math

import cv2
import numpy as np
import pyproj
from PIL import ExifTags, Image

from hullwatch.scenes.camera import Lens
from hullwatch.scenes.simulated_camera import Ground, render
from replay import draw, hull

GEOD = pyproj.Geod(ellps="WGS84")
LENS_24 = Lens(24 / 34.6)  # a 24 mm equivalent on a sensor of 4:3
BOATS = [(0, 0, 14, 5, 20), (-28, 18, 20, 6, 100), (26, -14, 12, 4, 150)]
"""Metres east and north of the middle, the length, the beam and the axis."""


def sea(boats=BOATS, lon=-4.1, lat=-52.0, side=800, gsd_m=0.25):
    hulls = [hull(side / 2 + e / gsd_m, side / 2 - n / gsd_m, a / gsd_m, b / gsd_m, axis) for e, n, a, b, axis in boats]
    return Ground(draw(side, side, hulls), lon, lat, gsd_m, beyond=(0, 0, 0))


def frame(ground, pose, lens=LENS_24, size=(480, 640)):
    return render(ground, pose, lens, *size)


def place_of(ground, boat):
    return GEOD.fwd(ground.lon, ground.lat, math.degrees(math.atan2(*boat[:2])), math.hypot(*boat[:2]))[:2]


def misses_m(ground, ships, boats=BOATS):
    """From each boat to the ship that was found nearest to it."""
    return [min(GEOD.inv(*place_of(ground, boat), ship.lon, ship.lat)[2] for ship in ships) for boat in boats]


def photo(path, rgb, pose, orientation=1, exif_tags=None, elements=False, **changes):
    """A JPEG with DJI's tags. A change to None leaves a tag out."""
    exif, base = Image.Exif(), ExifTags.Base
    exif[base.Orientation] = orientation
    size = {base.ExifImageWidth: 4 * rgb.shape[1], base.ExifImageHeight: 4 * rgb.shape[0]}
    own = {base.FocalLengthIn35mmFilm: 24, base.DateTimeOriginal: "2024:06:01 14:30:00", **size, **(exif_tags or {})}
    exif[ExifTags.IFD.Exif] = own
    exif[ExifTags.IFD.GPSInfo] = {1: "NS"[pose.lat < 0], 2: _dms(pose.lat), 3: "EW"[pose.lon < 0], 4: _dms(pose.lon)}
    angles = {"GimbalYawDegree": pose.yaw_deg, "GimbalPitchDegree": pose.pitch_deg, "GimbalRollDegree": pose.roll_deg}
    values = {name: f"{value:+.2f}" for name, value in {"RelativeAltitude": pose.height_m, **angles}.items()} | changes
    form = "<drone:{0}>{1}</drone:{0}>" if elements else ' drone-dji:{0}="{1}"'
    tags = "\n".join(form.format(name, value) for name, value in values.items() if value is not None)
    packet = f"<rdf:Description>{tags}</rdf:Description>" if elements else f"<rdf:Description{tags}/>"
    segment = b"http://ns.adobe.com/xap/1.0/\0" + packet.encode()
    extra = b"\xff\xe1" + (len(segment) + 2).to_bytes(2, "big") + segment
    Image.fromarray(rgb).save(path, quality=95, subsampling=0, exif=exif, extra=extra)
    return path


def _dms(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return *map(float, divmod(minutes, 60)), round(seconds, 5)


def video(path, frames, fps=2):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), fps, frames[0].shape[1::-1])
    for rgb in frames:
        writer.write(np.ascontiguousarray(rgb[..., ::-1]))
    writer.release()
    return path


def subtitles(path, poses, fps=2, gimbal=True):
    """As a Mavic 3 Enterprise writes them, or without `gimbal` a Mavic 3."""
    cues = []
    for number, pose in enumerate(poses):
        start, end = (f"{seconds:06.3f}" for seconds in (number / fps, (number + 1) / fps))
        angles = f"[gb_yaw: {pose.yaw_deg:.1f} gb_pitch: {pose.pitch_deg:.1f} gb_roll: 0.0] " * gimbal
        cues.append(
            f"{number + 1}\n00:00:{start.replace('.', ',')} --> 00:00:{end.replace('.', ',')}\n"
            f'<font size="28">FrameCnt: {number + 1}, DiffTime: 500ms\n2024-06-01 14:30:{start}\n'
            f"[iso: 100] [focal_len: 24.00] [dzoom_ratio: 1.00] [latitude: {pose.lat:.6f}] "
            f"[longitude: {pose.lon:.6f}] [rel_alt: {pose.height_m:.3f} abs_alt: 512.000] {angles}</font>\n\n"
        )
    path.write_text("".join(cues))
    return path
