"""The self-check. A generated tile travels with each bundle, with the maps and the ships that it gave at export.

`check_bundle` judges the model and its settings, and runs no network. `self_check` and `check_screen` judge a backend.
`check_detection` judges the whole of detection.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.backends.base import Backend
from hullwatch.bundle import MANIFEST, Bundle, Limits, Thresholds, Tiling, sha256
from hullwatch.errors import InferenceError, InputError
from hullwatch.geometry import Window, bounds, box_iou
from hullwatch.scenes.demo import GSD_M, draw_harbour
from hullwatch.ships.blob import HULL, find_blobs, quantise
from hullwatch.ships.hulls import Hull, hulls_of, ship_sized

TILE, MAPS, SHIPS = "self-check-tile.png", "self-check-maps.png", "self-check-ships.json"
INT8_MAPS = "self-check-maps-int8-"
SCREEN_MAPS = "self-check-screen.png"
SIZE_PX = 320  # that of the closer look, so a large scene needs no network for a further size
FAR = 96  # levels of a map. INT8 moves a few pixels on hulls' edges this far; a fault moves whole hulls
FAR_FRACTION = 0.1  # of the pixels on ships
MEAN_DIFFERENCE = 4.0
LEAST_RECALL = 0.05
RUN_RECALL = "val_recall"  # in a run's training record: the best recall on any of its validation sets
MARGIN = 0.1  # a ship that scores this close to the threshold may fall on either side of it
SAME_SHIP_IOU = 0.5  # of their upright boxes
MOST_LOST = 0.25
MOST_LOST_IN_DETECTION = 0.5  # which the closer look and the pyramid redraw, at the backend's own precision
MOST_LOST_UNRECORDED = 0.7  # a sound model for other imagery may rightly doubt many of the drawn hulls
ENOUGH_SHIPS = 5
CLEAR_SCORE, CLEAR_PROBABILITY = 0.8, 0.98

Run = Callable[[np.ndarray], np.ndarray]
Detect = Callable[[np.ndarray, float], Sequence[Hull]]  # from an RGB image and its metres a pixel


class _Record(NamedTuple):
    """What `SHIPS` holds: the settings at export that maps do not show, and the upright box of each ship."""

    reduction: int
    screen: float
    boxes: list[list[float]]


def harbour_tile(tiling: Tiling) -> np.ndarray:
    size = min(tiling.side_for(SIZE_PX), tiling.window)
    return np.ascontiguousarray(draw_harbour(max(size, SIZE_PX), max(size, SIZE_PX)).rgb[:size, :size])


def write_self_check(root: Path, tiling: Tiling, run: Run, rgb: np.ndarray | None = None) -> dict[str, str]:
    """Save the tile, by default a drawn harbour, and what `run` makes of it. Return both files' checksums."""
    rgb = harbour_tile(tiling) if rgb is None else rgb
    return _write(root / TILE, rgb[..., ::-1]) | _write(root / MAPS, np.vstack(list(run(rgb[None])[0])))


def write_answer(bundle: Bundle, name: str, run: Run) -> dict[str, str]:
    """Record a screen's maps, or an INT8 graph's own: the drawn tile may be unlike all that it was calibrated on."""
    return _write(bundle.root / name, np.vstack(list(run(read_tile(bundle)[None])[0])))


def write_ships(bundle: Bundle, detect: Detect) -> dict[str, str]:
    """Record the upright boxes of the ships that are in FP32's maps of the tile, and that detection also gives."""
    boxes = _boxes(ships_in(_read_maps(bundle, MAPS), bundle))
    boxes = boxes[_found_among(boxes, _detected(bundle, detect, bundle.reduction))]
    record = _Record(bundle.reduction, bundle.thresholds.screen, boxes.tolist())
    (path := bundle.root / SHIPS).write_text(json.dumps(record._asdict()))
    return {SHIPS: sha256(path)}


def read_tile(bundle: Bundle) -> np.ndarray:
    return _read(bundle, TILE, cv2.IMREAD_COLOR_RGB)


def ships_in(maps: np.ndarray, bundle: Bundle, sure: bool = False) -> list[Hull]:
    """The ships in uint8 (maps, height, width). With `sure`, only those that score well above the threshold."""
    window, thresholds = Window(0, 0, *maps.shape[1:]), bundle.thresholds
    if sure:
        thresholds = dataclasses.replace(thresholds, score=sure_score(thresholds.score))
    hulls = hulls_of(find_blobs(maps, window, quantise(thresholds.hull)), thresholds)
    return ship_sized(hulls, bundle.limits, _gsd_m(bundle) * bundle.reduction, window.area)[0]


def sure_score(threshold: float) -> float:
    return threshold + min(MARGIN, (1 - threshold) / 2)


def check_recall(bundle: Bundle, precision: str = "fp32") -> None:
    """Raise `InputError` if the model was measured to find next to no ships, in FP32 or at this precision."""
    for name in dict.fromkeys(("fp32", precision)):
        recalls = [graph.accuracy.get("recall", 1) for graph in bundle.segmenters if graph.precision == name]
        if not bundle.graphs and RUN_RECALL in bundle.training:
            recalls = [bundle.training[RUN_RECALL]]
        if recalls and max(recalls) < LEAST_RECALL:
            remedy = "train it further, or lower its score threshold" if name == "fp32" else "use --precision auto"
            raise InputError(
                f"{bundle.name} is blind: at {name} it was measured to find {max(recalls):.1%} of the labelled ships, "
                f"and a model must find {LEAST_RECALL:.0%}; {remedy}"
            )


def check_bundle(bundle: Bundle, precision: str = "fp32") -> None:
    """Raise `InputError` if the model is blind, or its settings no longer give the ships that they gave at export."""
    check_recall(bundle, precision)
    maps = _read_maps(bundle, MAPS)
    if recorded := _read_record(bundle).boxes:
        fault = _loss(np.array(recorded), _boxes(ships_in(maps, bundle)), MOST_LOST, "that it gave at export")
    else:
        fault = _blindness(bundle, maps)
    if fault:
        raise InputError(
            f"{bundle.name} failed the self-check: with the thresholds and limits in its {MANIFEST}, {fault}. "
            "Restore that file, or export the model again"
        )


def right_answers(bundle: Bundle, precision: str) -> list[np.ndarray]:
    """The maps of the tile that a backend of this precision may give, with FP32's last."""
    own = [name for name in bundle.files if name.startswith(INT8_MAPS) and precision.startswith("int8")]
    return [_read_maps(bundle, name) for name in (*own, MAPS)]


def self_check(bundle: Bundle, backend: Backend) -> None:
    """Raise `InferenceError` unless the backend gives FP32's maps and ships, or in INT8 those of an INT8 graph."""
    maps = backend.run(read_tile(bundle)[None])
    for expected in right_answers(bundle, backend.precision):
        if not (fault := map_fault(maps, expected) or _ship_fault(maps[0], expected, bundle)):
            return
    raise InferenceError(
        f"the {backend.name} backend at {backend.precision} failed the self-check of {bundle.name}: {fault}. "
        "Try --precision fp32 or another --backend"
    )


def check_screen(bundle: Bundle, screen: Backend) -> None:
    """Raise `InferenceError` unless the screen gives its recorded map, and passes the tile if that has ships."""
    cells = screen.run(read_tile(bundle)[None])
    fault = map_fault(cells, _read(bundle, SCREEN_MAPS, cv2.IMREAD_GRAYSCALE)[None])
    if bundle.thresholds.screen > (measured := _read_record(bundle).screen):
        fault = f"it was measured to keep the ships at a level of {measured:g}, not {bundle.thresholds.screen:g}"
    elif not fault and cells.max() < quantise(bundle.thresholds.screen):
        ships = len(ships_in(_read_maps(bundle, MAPS), bundle, sure=True))
        fault = f"at a level of {bundle.thresholds.screen:g} it skips {ships} ships" if ships >= ENOUGH_SHIPS else None
    if fault:
        raise InferenceError(
            f"the screen of {bundle.name} failed its self-check on the {screen.name} backend: {fault}. "
            "Try --no-screen or another --backend"
        )


def check_detection(bundle: Bundle, backend: Backend, detect: Detect) -> None:
    """Raise `InferenceError` unless the ships in the backend's maps of the tile also come out of `detect`."""
    reduction, _, recorded = _read_record(bundle)
    expected = _boxes(ships_in(backend.run(read_tile(bundle)[None])[0], bundle, sure=True))
    if recorded:
        expected = expected[_found_among(expected, np.array(recorded))]
    elif len(expected) < ENOUGH_SHIPS:  # they may be false alarms, which the screen is right to skip
        return
    if fault := _loss(expected, _detected(bundle, detect, reduction), MOST_LOST_IN_DETECTION, "in its maps", spare=1):
        raise InferenceError(
            f"{bundle.name} failed the self-check: in detection on {backend.name}, {fault}. "
            f"Restore its {MANIFEST}, or export the model again"
        )


def _blindness(bundle: Bundle, maps: np.ndarray) -> str | None:
    """Judge the settings of a bundle with no recorded ships, as in format 1, by the hulls that are clear in its maps.

    A model for other imagery may see none on the tile. Its settings must still take some of a set of ideal hulls.
    """
    neutral = dataclasses.replace(bundle, thresholds=Thresholds(score=CLEAR_SCORE), limits=Limits())
    if len(clear := ships_in(maps, neutral)) >= ENOUGH_SHIPS:
        return _loss(_boxes(clear), _boxes(ships_in(maps, bundle)), MOST_LOST_UNRECORDED, "that its maps show")
    ideal = np.ones((bundle.maps, 128, 128), np.uint8)
    for length in (4, 8, 16, 32, 64):
        ideal[:, length : length + max(length // 4, 2), 8 : 8 + length] = quantise(CLEAR_PROBABILITY)
    return None if ships_in(ideal, bundle) else "not even a hull that the network is sure of counts as a ship"


def map_fault(maps: np.ndarray, expected: np.ndarray) -> str | None:
    """What is wrong with a batch of one tile's maps, if anything."""
    if maps.shape != (1, *expected.shape):
        return f"it gave maps of {maps.shape}, not {(1, *expected.shape)}"
    if not maps.min():
        return "it gave NaN, or left its output unwritten"
    difference = np.abs(maps[0].astype(np.int16) - expected)
    on_ships = np.count_nonzero(expected[HULL] >= quantise(0.5))
    far = np.count_nonzero(difference > FAR, axis=(1, 2)).max()
    if far > FAR_FRACTION * on_ships + 8 or difference.mean() > MEAN_DIFFERENCE:
        return f"{far} pixels are far off, with {on_ships} on ships; the mean error is {difference.mean():.1f} of 255"
    return None


def _ship_fault(maps: np.ndarray, expected: np.ndarray, bundle: Bundle) -> str | None:
    """A small error in every hull's score can pass as maps, and still cost the ships."""
    sure, found = _boxes(ships_in(expected, bundle, sure=True)), _boxes(ships_in(maps, bundle))
    return _loss(sure, found, MOST_LOST, "in the recorded maps", spare=1)


def _loss(expected: np.ndarray, found: np.ndarray, most: float, which: str, spare: int = 0) -> str | None:
    """What to say if more than the fraction `most` of the expected boxes, and more than `spare`, were not found."""
    lost = np.count_nonzero(~_found_among(expected, found))
    return f"it loses {lost} of the {len(expected)} ships {which}" if lost > max(most * len(expected), spare) else None


def _found_among(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    return np.array([box_iou(box, found).max(initial=0) >= SAME_SHIP_IOU for box in expected], bool)


def _boxes(hulls: Sequence[Hull]) -> np.ndarray:
    return bounds([hull.outline for hull in hulls])


def _detected(bundle: Bundle, detect: Detect, reduction: int) -> np.ndarray:
    """The tile is enlarged by as much as detection shrinks it, so that the network sees the same pixels."""
    return _boxes(detect(read_tile(bundle).repeat(reduction, 0).repeat(reduction, 1), _gsd_m(bundle))) / reduction


def _gsd_m(bundle: Bundle) -> float:
    """The tile is taken to have the resolution nearest to the drawn harbour's that the model suits."""
    return float(np.clip(GSD_M, *bundle.gsd_range_m)) if bundle.gsd_range_m else GSD_M


def _write(path: Path, image: np.ndarray) -> dict[str, str]:
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return {path.name: sha256(path)}


def _read(bundle: Bundle, name: str, flags: int) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.fromfile(bundle.path(name), np.uint8), flags))


def _read_maps(bundle: Bundle, name: str) -> np.ndarray:
    stacked = _read(bundle, name, cv2.IMREAD_GRAYSCALE)
    if len(stacked) != bundle.maps * stacked.shape[1]:
        raise InputError(f"{bundle.root / name} does not hold the {bundle.maps} map(s) that {MANIFEST} gives")
    return stacked.reshape(bundle.maps, -1, stacked.shape[1])


def _read_record(bundle: Bundle) -> _Record:
    if SHIPS not in bundle.files:
        return _Record(bundle.reduction, bundle.thresholds.screen, [])
    return _Record(**json.loads(bundle.path(SHIPS).read_bytes()))
