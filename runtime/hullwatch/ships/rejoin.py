"""Undoing the cuts across a long hull, whose core fades between its holds or at its bridge."""

from __future__ import annotations

from collections import defaultdict

import cv2
import numpy as np

from hullwatch.ships.blob import HULL, Blob, joined

SEAMLESS = 0.95  # the hull map along a cut, as a share of its mean on the fainter side; it dips between two ships
WIDENING = 1.15  # two parts end to end are hardly wider than the wider one
SLENDERNESS = 2.0


def rejoin(parts: dict[int, Blob], owners: np.ndarray, hull: np.ndarray) -> list[Blob]:
    """A blob's parts, with those that are one hull as one. `owners` holds each pixel's part, and 0 outside."""
    means = {owner: cv2.sumElems(maps[HULL])[0] / cv2.countNonZero(maps[HULL]) for owner, (_, maps) in parts.items()}
    groups = {owner: [owner] for owner in parts}
    for (first, second), levels in _cuts(owners, hull).items():
        seamless = sum(levels) / len(levels) >= SEAMLESS * min(means[first], means[second])
        if seamless and groups[first] is not groups[second] and _end_to_end(parts[first], parts[second]):
            both = groups[first] + groups[second]
            groups.update(dict.fromkeys(both, both))
    return [
        joined([parts[member] for member in group]) if len(group) > 1 else parts[owner]
        for owner, group in groups.items()
        if owner == group[0]
    ]


def _cuts(owners: np.ndarray, hull: np.ndarray) -> dict[tuple[int, int], list[int]]:
    """For each two parts that touch, the hull map's levels along their cut."""
    own = owners.astype(np.float32)  # OpenCV dilates no 32-bit integers
    beside = cv2.dilate(own, None)  # type: ignore[call-overload]
    places = np.flatnonzero((beside != own) & (hull > 0))
    pairs = zip(owners.take(places).tolist(), beside.take(places).astype(int).tolist(), strict=True)
    cuts = defaultdict(list)
    for pair, level in zip(pairs, hull.take(places).tolist(), strict=True):
        cuts[pair].append(level)
    return cuts


def _end_to_end(first: Blob, second: Blob) -> bool:
    rims = [_rim(first), _rim(second)]
    width, length = _sides(np.concatenate(rims))
    return length >= SLENDERNESS * width and width <= WIDENING * max(_sides(rim)[0] for rim in rims)


def _rim(part: Blob) -> np.ndarray:
    corner = (part.window.col, part.window.row)
    return np.concatenate(
        cv2.findContours(part.maps[HULL], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)[0]
    )


def _sides(points: np.ndarray) -> list[float]:
    """The width and length of the smallest rectangle around pixels."""
    return sorted(side + 1 for side in cv2.minAreaRect(points)[1])
