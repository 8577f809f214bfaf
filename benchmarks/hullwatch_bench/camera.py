"""Labelled images laid on the sea and seen by a simulated camera: how well ships are placed, and what tilt costs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hullwatch.detector import Detector
from hullwatch.evaluation.matching import UNMATCHED, match_ships
from hullwatch.labels import Label, Sample
from hullwatch.results import Detection
from hullwatch.scenes import open_scene
from hullwatch.scenes.camera import CameraGeoref, Lens
from hullwatch.scenes.in_memory import camera_frame
from hullwatch.scenes.simulated_camera import Ground, render
from hullwatch.ships.keel import Rings, fit_keels

TILTS_DEG = (0, 15, 30, 45)
GSD_M = 0.25  # that an image is taken to have, and that the camera has when it looks straight down
FRAME_PX = (768, 1024)
LENS = Lens.from_35mm(24, FRAME_PX[1] / FRAME_PX[0])
HEIGHT_M = GSD_M * LENS.focal * FRAME_PX[1]
OFF_CENTRE_PX = 100  # how far from an image's middle the camera may aim, on each axis


@dataclass
class Tally:
    ships: int = 0
    reported: int = 0
    found_unplaced: int = 0  # in the same frames, given with no pose
    errors_m: list[float] = field(default_factory=list)  # of each ship that was found

    def row(self, view: str) -> dict[str, Any]:
        def fraction(count: int, total: int) -> float | None:
            return round(count / total, 3) if total else None

        percents = 100 * np.quantile(self.errors_m or [math.nan], (0.5, 0.95, 1)) / HEIGHT_M
        errors = dict(zip(("error_p50_%", "error_p95_%", "error_max_%"), percents.round(2).tolist(), strict=True))
        return {
            "view": view,
            "ships": self.ships,
            "recall": fraction(len(self.errors_m), self.ships),
            "precision": fraction(len(self.errors_m), self.reported),
            "recall_no_pose": fraction(self.found_unplaced, self.ships),
        } | (errors if self.errors_m else dict.fromkeys(errors))


def by_tilt(
    detector: Detector, samples: Sequence[Sample], tilts_deg: Sequence[float] = TILTS_DEG
) -> Iterator[dict[str, Any]]:
    """A row for the images themselves, then one for each tilt from straight down. The height stays the same."""
    rng, plain, tallies = np.random.default_rng(0), Tally(), {tilt: Tally() for tilt in tilts_deg}
    for sample in samples:
        with open_scene(sample.image) as scene:
            rgb = scene.read(scene.window).rgb
        red, green, blue = np.median(rgb[::8, ::8], axis=(0, 1)).astype(int).tolist()
        ground = Ground(rgb, rng.uniform(-180, 180), rng.uniform(-70, 70), GSD_M, (red, green, blue))
        found = detector.detect(rgb, gsd=GSD_M)
        every = np.ones(len(sample.labels), bool)
        _count(plain, sample.labels, [ship.outline_px for ship in found], _centres(found), found, every)
        yaw_deg = rng.uniform(0, 360)
        aim = np.array([sample.width, sample.height]) / 2 + rng.uniform(-OFF_CENTRE_PX, OFF_CENTRE_PX, 2)
        for tilt, tally in tallies.items():
            camera = CameraGeoref(ground.pose_looking_at(aim, HEIGHT_M, yaw_deg, tilt - 90), LENS, *FRAME_PX)
            _look(detector, ground, camera, sample.labels, tally)
    yield plain.row("the image") | {"recall_no_pose": None}
    yield from (tally.row(f"{tilt:g} degrees") for tilt, tally in tallies.items())


def _look(detector: Detector, ground: Ground, camera: CameraGeoref, labels: Sequence[Label], tally: Tally) -> None:
    """Ships are compared on the image, to which their longitudes and latitudes are taken back."""
    rgb = render(ground, camera.pose, LENS, *FRAME_PX, oversample=2)
    found = detector.detect(camera_frame(rgb, camera.pose, LENS))
    in_frame = [replace(label, points=camera.pixels(ground.lonlat(label.points))) for label in labels]
    whole = np.array([((one.points >= 0) & (one.points <= FRAME_PX[::-1])).all() for one in in_frame], bool)
    centres = ground.pixels(np.array([(ship.lon, ship.lat) for ship in found], float))
    _count(tally, labels, [ground.pixels(ship.outline) for ship in found], centres, found, whole)
    unplaced = detector.detect(rgb)
    outlines, scores = [ship.outline_px for ship in unplaced], [ship.score for ship in unplaced]
    matches = match_ships(outlines, _centres(unplaced), scores, in_frame)
    tally.found_unplaced += int(whole[matches[matches != UNMATCHED]].sum())


def _count(
    tally: Tally,
    labels: Sequence[Label],
    outlines: list[np.ndarray],
    centres: np.ndarray,
    found: Detection,
    whole: np.ndarray,
) -> None:
    """A label that is not `whole` in the frame counts neither way, and nor does the ship that matches it."""
    matches = match_ships(outlines, centres, [ship.score for ship in found], labels)
    ships = np.flatnonzero(matches != UNMATCHED)
    counted = ships[whole[matches[ships]]]
    tally.ships += int(whole.sum())
    tally.reported += len(found) - len(ships) + len(counted)
    if len(counted):
        true = fit_keels(Rings.of([labels[index].points for index in matches[counted]])).centre
        tally.errors_m += (GSD_M * np.hypot(*(centres[counted] - true).T)).tolist()


def _centres(found: Detection) -> np.ndarray:
    return np.reshape([(ship.x_px, ship.y_px) for ship in found], (-1, 2))
