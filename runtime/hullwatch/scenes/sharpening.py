"""A bundle as one scene: the detail of its panchromatic image, with the colour of its coarser multispectral one."""

from __future__ import annotations

import cv2
import numpy as np

from hullwatch.geometry import Window
from hullwatch.scenes.resampling import WarpedScene
from hullwatch.scenes.scene import Cloud, Pixels, Scene

_CHROMA = np.column_stack([np.eye(3) - 1 / 3, np.full(3, 128)])  # each band less their mean, around mid-grey


class SharpenedScene(Scene):
    """Closing it closes `grey`, which is to own `colour`."""

    def __init__(self, grey: Scene, colour: Scene) -> None:
        self._grey = grey
        self.name, self.height, self.width, self.georef = grey.name, grey.height, grey.width, grey.georef
        self.time, self.time_error_s = grey.time, grey.time_error_s
        self.assumed = (*grey.assumed, *(f"its colour: {note}" for note in colour.assumed if note not in grey.assumed))
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], float)
        coarse, fine = corners * (colour.width, colour.height), corners * (grey.width, grey.height)
        if grey.georef is not None and colour.georef is not None:
            placed = grey.georef.pixels(colour.georef.lonlat(coarse))
            fine = placed if np.isfinite(placed).all() else fine
        matrix = np.linalg.lstsq(np.column_stack([coarse, np.ones(4)]), fine, rcond=None)[0].T
        self._colour = WarpedScene(colour, matrix, grey.height, grey.width)

    def read(self, window: Window) -> Pixels:
        grey = self._grey.read(window)
        if not window.area or (grey.valid is not None and not grey.valid.any()):
            return grey
        rgb = cv2.addWeighted(grey.rgb, 1, cv2.transform(self._colour.read(window).rgb, _CHROMA), 1, -128)
        return Pixels(rgb if grey.valid is None else rgb * grey.valid[..., None], grey.valid, grey.bridged)

    def cloud(self) -> Cloud:
        return self._grey.cloud()

    def close(self) -> None:
        self._grey.close()
