"""The rectangle along each hull's keel, for many hulls at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


@dataclass(frozen=True, eq=False)
class Rings:
    """Polygons laid end to end: `points` is (all, 2), and `owner` says which polygon each point belongs to."""

    points: np.ndarray
    starts: np.ndarray
    owner: np.ndarray

    @classmethod
    def of(cls, polygons: Sequence[np.ndarray]) -> Rings:
        counts = np.array([len(polygon) for polygon in polygons])
        return cls(np.concatenate(polygons), counts.cumsum() - counts, np.repeat(np.arange(len(counts)), counts))

    def with_points(self, points: np.ndarray) -> Rings:
        return Rings(points, self.starts, self.owner)

    @property
    def ends(self) -> np.ndarray:
        return np.append(self.starts[1:], len(self.points))

    def polygons(self) -> list[np.ndarray]:
        return [self.points[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]


@dataclass(frozen=True, eq=False)
class Keels:
    """One row a hull, in the units and axes of the polygons that were fitted."""

    centre: np.ndarray
    direction: np.ndarray  # a unit vector along the keel, to either end
    length: np.ndarray
    width: np.ndarray
    signed_area: np.ndarray  # positive where the polygon turns from +x towards +y

    def corners(self) -> np.ndarray:
        """(hulls, 4, 2), turning from +x towards +y."""
        across = self.direction[:, ::-1] * (-1, 1)
        return self.centre[:, None] + _CORNERS @ np.stack(
            [self.direction * self.length[:, None], across * self.width[:, None]], axis=1
        )


def fit_keels(rings: Rings) -> Keels:
    """The keel is the principal axis of the hull's area; length and width are the hull's extents along and across it.

    The smallest enclosing rectangle would lean along a tapering bow, and jump between two such leanings.
    """
    origin, counts = rings.points[rings.starts], rings.ends - rings.starts
    x, y = (rings.points[:, axis] - origin[:, axis].repeat(counts) for axis in range(2))
    u, v = np.roll(x, -1), np.roll(y, -1)  # each point's next; a ring's last has the next ring's origin, 0, as its own
    cross = x * v - u * y
    terms = (
        1 / 2,
        (x + u) / 6,
        (y + v) / 6,
        (x * x + x * u + u * u - y * y - y * v - v * v) / 12,
        (x * v + 2 * (x * y + u * v) + u * y) / 24,
    )
    signed_area, *moments = (np.add.reduceat(cross * term, rings.starts) for term in terms)
    mean_x, mean_y, spread, skew = (moment / np.where(signed_area == 0, 1, signed_area) for moment in moments)
    angle = np.arctan2(2 * (skew - mean_x * mean_y), spread - mean_x**2 + mean_y**2) / 2
    cos, sin = np.cos(angle), np.sin(angle)
    along, across = np.column_stack([cos, sin]), np.column_stack([-sin, cos])
    cos, sin = cos.repeat(counts), sin.repeat(counts)
    reach = (x * cos + y * sin, y * cos - x * sin)
    low, high = (np.column_stack([end.reduceat(r, rings.starts) for r in reach]) for end in (np.minimum, np.maximum))
    middle, sides = (low + high) / 2, high - low
    return Keels(
        centre=origin + along * middle[:, :1] + across * middle[:, 1:],
        direction=np.where(sides[:, :1] >= sides[:, 1:], along, across),
        length=sides.max(axis=1),
        width=sides.min(axis=1),
        signed_area=signed_area,
    )
