"""The camera's motion between two pictures, as a homography from the pixels of one to those of the next."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

GRID_POINTS = 200
FLOW_WINDOW_PX = 15
FLOW_TOLERANCE_PX = 0.8
FLOW_AGREEMENT = 0.4  # of the points that could be followed
SURE_AGREEMENT = 0.8
FEATURES = 1000
FEATURE_TOLERANCE_PX = 2.5
FEWEST_INLIERS = 15
LEAST_SPREAD = 0.04  # of the picture's area; points that agree on less may all be one vessel and its wake
HOMOGRAPHY_GAIN = 1.15  # it must explain this many times the points that a similarity does
LARGEST_ZOOM = 2.5


class _Fit(NamedTuple):
    motion: np.ndarray
    agreement: float  # the fraction of the points that it explains


def camera_motion(
    before: np.ndarray, after: np.ndarray, guess: np.ndarray, may_have_jumped: bool = True
) -> np.ndarray | None:
    """The 3x3 homography between two grey thumbnails, or None if they show too little in common, as a calm sea does.

    Optical flow from `guess` is quick and exact for a steady camera. Matching features finds a jump or a turn.
    """
    flow = _by_flow(before, after, guess)
    if flow and not (may_have_jumped and flow.agreement < SURE_AGREEMENT):
        return flow.motion
    # After a long step, flow can settle on the next row of berths, and a fair part of the picture agrees.
    if matched := _by_features(before, after):
        refined = _by_flow(before, after, matched.motion)
        flow = max(filter(None, (flow, refined)), key=lambda fit: fit.agreement, default=matched)
    return flow.motion if flow else None


def project(homography: np.ndarray, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Map points of a picture whose width and height are `size`.

    Beyond the picture the mapping goes on as it is at the centre, since perspective would send some points to infinity.
    """
    inside = points.clip(0, size)
    mapped = _mapped(homography, inside)
    centre, *steps = _mapped(homography, size / 2 + np.array([[0, 0], [1, 0], [0, 1]]))
    return mapped + (points - inside) @ (np.array(steps) - centre)


def _mapped(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


def _by_flow(before: np.ndarray, after: np.ndarray, guess: np.ndarray) -> _Fit | None:
    """The points lie on a grid, not on corners, so that bright boats under way cannot outvote a faint sea."""
    height, width = after.shape
    step = np.sqrt(height * width / GRID_POINTS)
    grid = np.stack(np.meshgrid(np.arange(step / 2, width, step), np.arange(step / 2, height, step)), -1).reshape(-1, 2)
    origins = _mapped(np.linalg.inv(guess), grid)
    shared = ((origins >= 0) & (origins < before.shape[::-1])).all(axis=1)
    if shared.sum() < FEWEST_INLIERS:
        return None
    turned = cv2.warpPerspective(before, guess, (width, height), borderMode=cv2.BORDER_REPLICATE)
    ends, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        turned, after, grid[shared].astype(np.float32), None, winSize=(FLOW_WINDOW_PX, FLOW_WINDOW_PX), maxLevel=3,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
    )  # fmt: skip
    followed = np.ravel(status) > 0
    needed = max(FEWEST_INLIERS, FLOW_AGREEMENT * int(followed.sum()))
    return _consensus(origins[shared][followed], ends[followed], after.shape, FLOW_TOLERANCE_PX, needed)


def _by_features(before: np.ndarray, after: np.ndarray) -> _Fit | None:
    orb = cv2.ORB.create(FEATURES, nlevels=4, edgeThreshold=16, fastThreshold=10)
    (first, first_codes), (second, second_codes) = (orb.detectAndCompute(picture, None) for picture in (before, after))
    if min(len(first), len(second)) < FEWEST_INLIERS:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first_codes, second_codes)
    starts = np.array([first[match.queryIdx].pt for match in matches])
    ends = np.array([second[match.trainIdx].pt for match in matches])
    return _consensus(starts, ends, after.shape, FEATURE_TOLERANCE_PX, FEWEST_INLIERS)


def _consensus(
    starts: np.ndarray, ends: np.ndarray, shape: tuple[int, ...], tolerance_px: float, needed: float
) -> _Fit | None:
    """A similarity where that will do, since a homography's further terms drift when they only fit noise."""
    if len(starts) < needed:
        return None
    starts, ends = starts.astype(np.float32), ends.astype(np.float32)
    similarity, inliers = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=tolerance_px)
    if similarity is None:
        return None
    motion = np.vstack([similarity, [0, 0, 1]])
    if inliers.sum() * HOMOGRAPHY_GAIN < len(starts):
        homography, explained = cv2.findHomography(starts, ends, cv2.USAC_FAST, tolerance_px, maxIters=500)
        if homography is not None and explained.sum() > HOMOGRAPHY_GAIN * inliers.sum() + 4:
            motion, inliers = homography, explained
    height, width = shape
    if (
        inliers.sum() < needed
        or cv2.contourArea(cv2.convexHull(ends[inliers.ravel() > 0])) < LEAST_SPREAD * height * width
    ):
        return None
    depths = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ motion[2]
    areas = np.linalg.det(motion) / depths**3  # how much each corner of the picture is enlarged
    plausible = ((areas > LARGEST_ZOOM**-2) & (areas < LARGEST_ZOOM**2)).all()
    return _Fit(motion, np.count_nonzero(inliers) / len(starts)) if plausible else None
