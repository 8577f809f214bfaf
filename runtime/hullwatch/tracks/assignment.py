"""Which points lie near each other, and the best one-to-one choice among such pairs."""

from __future__ import annotations

import lap
import numpy as np


def pairs_within(centres: np.ndarray, reach: np.ndarray | float, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each centre and point that are within the centre's `reach` of each other."""
    reach = np.broadcast_to(reach, len(centres))
    along = int(np.ptp(points, axis=0).argmax()) if len(points) else 0
    order = np.argsort(points[:, along])
    swept, across = points[order, along], points[order, 1 - along]
    first = np.searchsorted(swept, centres[:, along] - reach)
    counts = np.searchsorted(swept, centres[:, along] + reach, "right") - first
    centre = np.arange(len(centres)).repeat(counts)
    point = np.arange(counts.sum()) + (first - counts.cumsum() + counts).repeat(counts)
    dx, dy = swept[point] - centres[:, along].repeat(counts), across[point] - centres[:, 1 - along].repeat(counts)
    near = dx * dx + dy * dy <= (reach * reach).repeat(counts)
    return centre[near], order[point[near]]


def assign(rows: np.ndarray, cols: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The indices of the pairs with the greatest total gain that use no row or column twice. Any may stay unused."""
    useful = np.flatnonzero(gain > 0)
    if not len(useful):
        return useful
    rows, cols = (np.unique(index[useful], return_inverse=True)[1] for index in (rows, cols))
    n, m, top = rows.max() + 1, cols.max() + 1, gain[useful].max()
    # LAPMOD needs a square problem with a full solution. So each row and each column gets a stand-in to stay unused
    # with, and the stand-ins of a chosen pair take each other, as in Jaqaman et al. (2008).
    i = np.concatenate([rows, np.arange(n + m), n + cols])
    j = np.concatenate([cols, m + np.arange(n), np.arange(m), m + rows])
    cost = np.concatenate([top - gain[useful], np.full(n + m + len(useful), top)])
    order = np.argsort(i * (n + m) + j)
    chosen, _ = lap.lapmod(
        n + m, cost[order], np.searchsorted(i[order], np.arange(n + m + 1)), j[order], return_cost=False
    )
    return useful[chosen[rows] == cols]
