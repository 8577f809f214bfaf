"""Placing a camera's picture on the sea."""

from __future__ import annotations

from hullwatch.scenes.camera import LEAST_DEPRESSION_DEG, CameraGeoref, Lens, Pose
from hullwatch.scenes.scene import Scene


def place(scene: Scene, pose: Pose, lens: Lens) -> None:
    """Give a scene its camera's georeference, unless the camera looked too high for any of it to be placed."""
    georef = CameraGeoref(pose, lens, scene.height, scene.width)
    if len(georef.reached):
        scene.georef = georef
    else:
        note = f"it stays in pixels, as none of it is {LEAST_DEPRESSION_DEG:g} degrees below the horizon"
        scene.assumed = (*scene.assumed, note)
