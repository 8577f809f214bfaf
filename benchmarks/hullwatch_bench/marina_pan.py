"""A simulated drone films a labelled picture of a marina. Its tracks are set against the boats that came into view."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from hullwatch.detector import Detector
from hullwatch.errors import HullwatchError
from hullwatch.options import Options
from hullwatch.results import Detection
from hullwatch.scenes.camera import CameraGeoref, Pose
from hullwatch.scenes.simulated_camera import Ground, render
from hullwatch.ships.count import VesselCount
from hullwatch.tracks import track
from hullwatch_bench.traffic import LENS, Telemetry

HEIGHT_PX, WIDTH_PX = 540, 960


class Route(NamedTuple):
    """Each waypoint is a time, the picture's x and y in view as fractions, and the camera's yaw."""

    name: str
    waypoints: Sequence[tuple[float, float, float, float]]
    pitch_deg: float = -90
    zoom: float = 1  # of the frame against the picture

    def poses(self, ground: Ground) -> Callable[[float], Pose]:
        times, *columns = np.array(self.waypoints).T
        height_m = LENS.focal * WIDTH_PX * ground.gsd_m / self.zoom * np.sin(np.radians(-self.pitch_deg))

        def pose(time_s: float) -> Pose:
            x, y, yaw = (float(np.interp(time_s, times, column)) for column in columns)
            return ground.pose_looking_at(np.multiply((x, y), ground.rgb.shape[1::-1]), height_m, yaw, self.pitch_deg)

        return pose


ROUTES = (
    Route("straight", [(0, 0.5, 0.75, 0), (10, 0.5, 0.25, 0)]),
    Route("tilted 30°, turning", [(0, 0.35, 0.7, 10), (15, 0.6, 0.35, 70)], pitch_deg=-60),
    Route("out and back", [(0, 0.3, 0.9, 0), (15, 0.3, 0.1, 0), (23, 0.7, 0.1, 180), (38, 0.7, 0.9, 180)], zoom=1.5),
)


def film(ground: Ground, route: Route, fps: float, path: Path) -> list[Pose]:
    """Write the video, and return the true pose of each frame."""
    poses = list(map(route.poses(ground), np.arange(0, route.waypoints[-1][0] + 1e-6, 1 / fps).tolist()))
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, (WIDTH_PX, HEIGHT_PX))
    for pose in poses:
        video.write(cv2.cvtColor(render(ground, pose, LENS, HEIGHT_PX, WIDTH_PX), cv2.COLOR_RGB2BGR))
    video.release()
    return poses


def write_log(poses: Sequence[Pose], fps: float, path: Path) -> None:
    """The flight log of a drone whose telemetry has the usual errors."""
    telemetry, rows = Telemetry(np.random.default_rng(0)), []
    for number, pose in enumerate(poses):
        rows.append([number / fps, *dataclasses.astuple(telemetry.logged(pose, number / fps))[:6], LENS.fov_deg])
    header = "video_time,lon,lat,height_above_water,gimbal_yaw,gimbal_pitch,gimbal_roll,fov"
    np.savetxt(path, rows, "%.8f", ",", header=header, comments="")


def score(
    frames: Sequence[Detection], poses: Sequence[Pose], ground: Ground, boats: Sequence[np.ndarray]
) -> dict[str, Any]:
    """`boats` are polygons in the ground's pixels. A sighting is of the boat that its centre truly lies on."""
    berths = np.full(ground.rgb.shape[:2], -1, np.int32)
    for number, polygon in enumerate(boats):
        cv2.fillPoly(berths, [np.round(polygon).astype(np.int32)], (number,))
    centres = ground.lonlat([polygon.mean(axis=0) for polygon in boats])
    in_view, votes = np.zeros(len(boats), bool), defaultdict[int, Counter[int]](Counter)
    for frame, pose in zip(frames, poses, strict=True):
        camera = CameraGeoref(pose, LENS, HEIGHT_PX, WIDTH_PX)
        pixels = camera.pixels(centres)
        in_view |= ((pixels > 0) & (pixels < (WIDTH_PX, HEIGHT_PX))).all(axis=1)
        places = ground.pixels(camera.lonlat([(ship.x_px, ship.y_px) for ship in frame]))
        cols, rows = places.clip(0, np.subtract(berths.shape[::-1], 1)).astype(int).T
        for ship, boat in zip(frame, berths[rows, cols].tolist(), strict=True):
            if ship.track_id is not None:
                votes[ship.track_id][boat] += 1
    count, of_track = VesselCount(frames), [own.most_common(1)[0][0] for own in votes.values()]
    tracked = set(of_track) - {-1}
    return {
        "boats": int(in_view.sum()),
        "sightings": count.sightings,
        "tracks": count.ships,
        "error": round(count.ships / max(int(in_view.sum()), 1) - 1, 3),
        "boats_tracked": len(tracked),
        "second_tracks": len(of_track) - of_track.count(-1) - len(tracked),
        "on_no_label": of_track.count(-1),
        "seen_once": count.seen_once,
    }


def pans(
    options: Options, ground: Ground, boats: Sequence[np.ndarray], rates: Sequence[float], folder: Path
) -> Iterator[dict[str, Any]]:
    """Film each route at each rate, and examine every frame, with the flight's log and without."""
    video, log = folder / "pan.mp4", folder / "flight-log.csv"
    for route, fps in itertools.product(ROUTES, rates):
        poses = film(ground, route, fps, video)
        write_log(poses, fps, log)
        gsd_m = CameraGeoref(poses[0], LENS, HEIGHT_PX, WIDTH_PX).gsd_m
        for given in ({"telemetry": log}, {"gsd": gsd_m}):
            with Detector(options=options, **{"gsd": None, "fps": fps} | given) as detector:
                results = list(track(detector.detect_many([video])))
            frames = [found for found in results if isinstance(found, Detection)]
            if len(frames) < len(poses):
                raise HullwatchError(f"the simulated video could not be examined: {results[-1]}")
            row = {"route": route.name, "fps": fps, "telemetry": frames[0].georef is not None}
            yield row | score(frames, poses, ground, boats)
