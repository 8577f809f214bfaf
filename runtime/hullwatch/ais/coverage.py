"""Where a log was hearing vessels, so that it would have heard one more."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import shapely

from hullwatch.ais.earth import flatten, norm, to_xyz
from hullwatch.ais.reports import LONLAT, TIME, Report

HEARD_WITHIN_M = 20_000.0
HEARD_ONE_SIDE_S = 300.0  # a vessel at rest reports every three minutes
HEARD_BOTH_SIDES_S = 600.0


def covered(places: np.ndarray, time_s: float, reports: Sequence[Report]) -> np.ndarray:
    """Whether the reports cover each of (n, 2) longitudes and latitudes, all in one scene, at the time."""
    table = np.array(reports, float).reshape(-1, len(Report._fields))
    heard, after_s = to_xyz(table[:, LONLAT]), table[:, TIME] - time_s
    lately = np.abs(after_s) <= HEARD_BOTH_SIDES_S
    both_sides = _near(places, heard[lately & (after_s < 0)]) & _near(places, heard[lately & (after_s > 0)])
    return both_sides | _near(places, heard[np.abs(after_s) <= HEARD_ONE_SIDE_S])


def _near(places: np.ndarray, heard: np.ndarray) -> np.ndarray:
    near = np.zeros(len(places), bool)
    if len(places):
        xyz, middle = to_xyz(places), len(places) // 2
        heard = heard[heard @ xyz[middle] > 0]  # the far side of the Earth would be flattened onto this one
        tree = shapely.STRtree(shapely.points(flatten(heard, places[middle])))
        rows, nearest = tree.query_nearest(shapely.points(flatten(xyz, places[middle])), all_matches=False)
        near[rows] = norm(xyz[rows] - heard[nearest]) <= HEARD_WITHIN_M
    return near
