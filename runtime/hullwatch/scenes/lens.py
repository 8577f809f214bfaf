"""A camera's lens: from pixels to the directions that they look in, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hullwatch.errors import InputError

FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_WIDEST_SENSOR = 1.55
_ROUNDS = 4
_STEEPEST_FOLD = 0.2  # the slope of distorted against true radius below which the polynomial is not trusted


@dataclass(frozen=True)
class Lens:
    """A pinhole with Brown's distortion. Lengths are in picture widths, so one lens serves a picture at any size.

    `centre` is the principal point, right of and below the picture's middle. `distortion` is OpenCV's k1, k2, p1, p2
    and k3. `error` is how far the focal length may be out, as a fraction of it.
    """

    focal: float
    centre: tuple[float, float] = (0.0, 0.0)
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    error: float = 0.02

    def __post_init__(self) -> None:
        if not (0 < self.focal < math.inf and all(map(math.isfinite, (*self.centre, *self.distortion, self.error)))):
            raise InputError(f"a lens needs a focal length above 0, and finite numbers: {self}")

    @classmethod
    def from_fov(cls, horizontal_deg: float) -> Lens:
        """From the angle between the picture's left and right edges."""
        if not 0 < horizontal_deg < 180:
            raise InputError(f"a field of view is between 0 and 180 degrees, not {horizontal_deg}")
        return cls(0.5 / math.tan(math.radians(horizontal_deg) / 2))

    @classmethod
    def from_35mm(cls, focal_mm: float, aspect: float, error: float = 0.05) -> Lens:
        """From a 35 mm equivalent focal length, which goes by the diagonal. `aspect` is the width over the height."""
        long = max(aspect, 1 / aspect)
        sensor = long if long < _WIDEST_SENSOR else 4 / 3  # a wider picture is a band across the usual sensor
        return cls(focal_mm / FULL_FRAME_DIAGONAL_MM * math.hypot(1, 1 / sensor) / min(aspect, 1), error=error)

    @property
    def fov_deg(self) -> float:
        """From the left edge to the right, leaving distortion aside."""
        return math.degrees(2 * math.atan(0.5 / self.focal))

    def directions(self, xy: np.ndarray, height: int, width: int) -> np.ndarray:
        """(n, 2) pixel coordinates to (n, 2) tangents, right and down, of their angles from the optical axis."""
        seen = ((xy - (width / 2, height / 2)) / width - self.centre) / self.focal
        if not any(self.distortion):
            return seen
        radii, distorted = self._radial_table
        true = seen
        for _ in range(_ROUNDS):  # the tangential part is tiny, so a few rounds settle it
            radial = seen - self._tangential(true)
            radius = np.hypot(*radial.T).clip(1e-12, distorted[-1])
            true = radial * (np.interp(radius, distorted, radii) / radius)[:, None]
        return true

    def pixels(self, directions: np.ndarray, height: int, width: int) -> np.ndarray:
        """The inverse of `directions`."""
        if any(self.distortion):
            radius = np.minimum(np.hypot(*directions.T), self._radial_table[0][-1])
            directions = directions * self._radial(radius)[:, None] + self._tangential(directions)
        return (directions * self.focal + self.centre) * width + (width / 2, height / 2)

    def _radial(self, radius: np.ndarray) -> np.ndarray:
        k1, k2, _, _, k3 = self.distortion
        squared = radius**2
        return 1 + squared * (k1 + squared * (k2 + squared * k3))

    def _tangential(self, directions: np.ndarray) -> np.ndarray:
        _, _, p1, p2, _ = self.distortion
        x, y = directions.T / np.maximum(np.hypot(*directions.T) / self._radial_table[0][-1], 1)
        squared = x * x + y * y
        return np.column_stack(
            [2 * p1 * x * y + p2 * (squared + 2 * x * x), p1 * (squared + 2 * y * y) + 2 * p2 * x * y]
        )

    @cached_property
    def _radial_table(self) -> tuple[np.ndarray, np.ndarray]:
        """True and distorted radii, as far as the polynomial holds.

        Outside the picture it folds back, and would bring far-off points into view. From there on, its factor is held.
        """
        radii = np.linspace(0, 2, 4001)
        distorted = radii * self._radial(radii)
        folded = np.flatnonzero(np.diff(distorted) < _STEEPEST_FOLD * radii[1])
        end = max(folded[0], 2) if len(folded) else len(radii)
        return radii[:end], distorted[:end]
