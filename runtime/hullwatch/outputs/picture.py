"""A picture of a scene with its ships outlined."""

from __future__ import annotations

import cv2

from hullwatch.errors import InputError
from hullwatch.geometry import draw_outlines
from hullwatch.outputs.writer import Writer
from hullwatch.results import Detection
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.scene import overview

LONGEST_SIDE_PX = 4096
SHIP_COLOUR = (255, 214, 0)
RING_RADIUS_PX = 7  # a ship that is shorter than this in the picture is circled


class PictureWriter(Writer):
    one_scene = True

    def add(self, detection: Detection) -> None:
        if not detection.can_reopen:
            raise InputError("the scene was an array, which cannot be read again; draw on it with draw_outlines")
        with reopen(detection) as scene:
            rgb, factor = overview(scene, LONGEST_SIDE_PX)
        draw_outlines(rgb, (ship.outline_px / factor for ship in detection), SHIP_COLOUR)
        for ship in detection:
            if ship.length_px / factor < RING_RADIUS_PX:
                cv2.circle(rgb, (int(ship.x_px / factor), int(ship.y_px / factor)), RING_RADIUS_PX, SHIP_COLOUR)
        _, encoded = cv2.imencode(self.path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR, dst=rgb))
        self.path.write_bytes(encoded.data)
