"""Placing a camera's picture on the sea."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hullwatch.results import IN_PIXELS, OUT_OF_REACH
from hullwatch.scenes.camera import LEAST_DEPRESSION_DEG, LOWEST_M, CameraGeoref, Lens, Pose
from hullwatch.scenes.scene import Scene

LEAST_REACHED = 0.1  # of a picture; with less, it is a view of the horizon, and hardly a ship could be placed well


def place(scene: Scene, pose: Pose, lens: Lens) -> None:
    """Give a scene its camera's georeference, unless the camera was too low or looked too high to place it by."""
    camera = CameraGeoref(pose, lens, scene.height, scene.width)
    if pose.height_m < LOWEST_M:
        note = f"{IN_PIXELS}: the camera was under {LOWEST_M:g} m above the water"
    elif camera.reached_fraction < LEAST_REACHED:
        note = f"{IN_PIXELS}: too little of it is {LEAST_DEPRESSION_DEG:g} degrees or more below the horizon"
    else:
        scene.georef, note = camera, OUT_OF_REACH if camera.reached_fraction < 1 else ""
    scene.assumed = (*scene.assumed, *filter(None, [note]))


def place_as_recorded(scene: Scene, camera: Mapping[str, Any] | None) -> None:
    """Place a picture as a result did, whose options may have added to what the file says."""
    if camera:
        scene.georef = CameraGeoref.from_record(camera, scene.height, scene.width)
