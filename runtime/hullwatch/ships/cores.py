"""Parting a blob among its cores, so that ships which touch come apart."""

from __future__ import annotations

import cv2
import numpy as np

from hullwatch.geometry import Window
from hullwatch.ships.blob import CORE, HULL, Blob, at_least, level
from hullwatch.ships.rejoin import rejoin

FAINT_CORE, CORE_RISE = 0.3, 0.2  # a share of the core threshold, and a probability
_SMOOTHING = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32) / 16


def grow_cores(blob: Blob, threshold: float) -> list[Blob]:
    """Each pixel goes to the nearest core. A blob with none stays whole."""
    cores = _find_cores(blob.maps[CORE], threshold) if len(blob.maps) > 1 else None
    if cores is None:
        return [blob]
    # By pixel, in row order: its own labelling of cores is in 32 bits, which `_label` avoids.
    _, pixels = cv2.distanceTransformWithLabels(1 - cores, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    owners = _label(cores)[1][cores.view(bool)].take(pixels - 1) * at_least(blob.maps[HULL], 1)
    return rejoin(_parts(blob, owners), owners, blob.maps[HULL])


def _find_cores(core: np.ndarray, threshold: float) -> np.ndarray | None:
    """A mask of the cores in a blob's core map, or None where it cannot hold two.

    Strong cores are cut high, so that rafted ships come apart, and faint ones low. Each must rise well above its
    cut: a speck on a long deck is no ship of its own.
    """
    smooth = cv2.filter2D(core, -1, _SMOOTHING)  # GaussianBlur would wake OpenCV's threads
    cuts = (threshold, FAINT_CORE * threshold)
    summits = [at_least(smooth, level(min(cut + CORE_RISE, 1))) for cut in cuts]
    if all(_label(mask)[0] <= 2 for mask in summits):  # the count includes the background
        return None
    cores = np.zeros_like(core)
    for cut, mask in zip(cuts, summits, strict=True):
        count, labels = _label(at_least(smooth, level(cut)))
        is_core = np.zeros(count, np.uint8)
        is_core[labels[mask.view(bool)]] = 1
        is_core[labels[cores.view(bool)]] = 0
        cores |= is_core.take(labels)
    return cores


def _label(mask: np.ndarray) -> tuple[int, np.ndarray]:
    """In 16 bits wherever the labels must fit: in 32, OpenCV wakes its threads, which spin on the network's cores."""
    return cv2.connectedComponents(mask, ltype=cv2.CV_16U if mask.size < 100_000 else cv2.CV_32S)


def _parts(blob: Blob, owners: np.ndarray) -> dict[int, Blob]:
    """By their numbers in `owners`, which is 0 outside the blob."""
    # Each part reaches its bounds where a run along a row starts or ends, and those are few of its pixels.
    padded = np.zeros((len(owners), owners.shape[1] + 2), owners.dtype)
    padded[:, 1:-1] = owners
    rows, cols = np.nonzero(padded[:, 1:] != padded[:, :-1])
    starting, ending = padded[rows, cols + 1], padded[rows, cols]
    tops, lefts = np.full((2, starting.max() + 1), max(padded.shape))
    bottoms, rights = np.zeros((2, len(tops)), np.intp)
    np.minimum.at(tops, starting, rows)
    np.minimum.at(lefts, starting, cols)
    np.maximum.at(bottoms, ending, rows + 1)
    np.maximum.at(rights, ending, cols)
    parts = {}
    for owner, (top, left, bottom, right) in enumerate(np.column_stack([tops, lefts, bottoms, rights]).tolist()):
        if owner and top < bottom:
            window = Window(blob.window.row + top, blob.window.col + left, bottom - top, right - left)
            parts[owner] = Blob(
                window, blob.maps[:, top:bottom, left:right] * (owners[top:bottom, left:right] == owner)
            )
    return parts
