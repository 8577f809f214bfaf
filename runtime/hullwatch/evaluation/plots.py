"""Pictures of an evaluation, drawn with OpenCV so that a station can make them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from hullwatch.evaluation.matching import UNMATCHED
from hullwatch.evaluation.scoring import NOT_FOUND, SIZES, ImageScore, Report
from hullwatch.files import atomic_path
from hullwatch.geometry import Window, draw_outlines
from hullwatch.scenes import open_scene

LABEL, FOUND = (60, 230, 90), (255, 70, 200)
CHIP_PX, COLUMNS, ROWS = 192, 8, 3
PER_IMAGE = 2  # so that one marina does not fill the sheet
PLOT_PX, MARGIN_PX = 500, 60
RELIABILITY_BINS = 10
_INK = (30, 30, 30)
_SERIES = (_INK, (213, 94, 0), (0, 114, 178), (0, 158, 115))


def write_plots(report: Report, folder: Path) -> list[Path]:
    pictures = {
        "precision-recall.png": precision_recall(report),
        "reliability.png": reliability(report),
        "worst.png": worst(report),
    }
    for name, rgb in pictures.items():
        save_picture(folder / name, rgb)
    return [folder / name for name in pictures]


def save_picture(path: Path, rgb: np.ndarray) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())


def precision_recall(report: Report) -> np.ndarray:
    canvas = _axes("Per ship; the dot is the threshold in use", "recall", "precision")
    tallies = {"all": report.ships, **{size: report.ships.of_size(size) for size in SIZES}}
    for place, ((name, tally), colour) in enumerate(zip(tallies.items(), _SERIES, strict=True)):
        figures = tally.metrics(report.threshold)
        if figures["ap"] is not None:
            _, precision, recall = tally.curve()
            cv2.polylines(canvas, [_to_plot(recall, precision)], False, colour, 2, cv2.LINE_AA)
            cv2.circle(
                canvas, _to_plot([figures["recall"]], [figures["precision"]])[0].tolist(), 5, colour, -1, cv2.LINE_AA
            )
            _text(
                canvas, f"{name}: AP {figures['ap']:.3f}", MARGIN_PX + 12, MARGIN_PX + PLOT_PX - 72 + 20 * place, colour
            )
    return canvas


def reliability(report: Report) -> np.ndarray:
    """Whether, of the ships scored p, a share p are real."""
    canvas = _axes("Reliability, with the ships in each bin", "score", "share that match a label")
    cv2.polylines(canvas, [_to_plot([0, 1], [0, 1])], False, (170, 170, 170), 1, cv2.LINE_AA)
    found = report.ships.score != NOT_FOUND
    score, true = report.ships.score[found], report.ships.true[found]
    bins = np.minimum(score * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
    members = [bins == n for n in np.unique(bins)]
    points = _to_plot([score[m].mean() for m in members], [true[m].mean() for m in members])
    cv2.polylines(canvas, [points], False, _SERIES[2], 2, cv2.LINE_AA)
    for (x, y), member in zip(points.tolist(), members, strict=True):
        cv2.circle(canvas, (x, y), 4, _SERIES[2], -1, cv2.LINE_AA)
        _text(canvas, str(member.sum()), x + 6, y + 16)
    return canvas


def worst(report: Report) -> np.ndarray:
    """The largest missed ships above the most confident false alarms."""
    misses, alarms = [], []
    for image in report.images:
        missed = np.flatnonzero(image.label_scores < report.threshold)
        for n in sorted(missed, key=lambda n: -image.areas_px[n])[:PER_IMAGE]:
            misses.append((image.areas_px[n], image, image.sample.labels[n].points))
        for n in np.flatnonzero((image.matches == UNMATCHED) & (image.scores >= report.threshold))[-PER_IMAGE:]:
            alarms.append((image.scores[n], image, image.outlines[n]))
    bands = []
    for title, cases in (("Largest misses", misses), ("Most confident false alarms", alarms)):
        heading = np.full((30, COLUMNS * CHIP_PX, 3), 255, np.uint8)
        _text(heading, f"{title}{'' if cases else ': none'} (labels green, found ships magenta)", 6, 20)
        chosen = sorted(cases, key=lambda case: -case[0])[: COLUMNS * ROWS]
        chips = [overlay(image, report.threshold, _square_around(points), CHIP_PX) for _, image, points in chosen]
        bands += [heading, *sheet_rows(chips, COLUMNS)]
    return np.vstack(bands)


def overlay(image: ImageScore, threshold: float, square: Window, size: int) -> np.ndarray:
    """A square of an image at `size` pixels, with its labels, its found ships and its name."""
    with open_scene(image.sample.image) as scene:
        part = square.intersection(scene.window)
        rgb: np.ndarray = np.zeros((square.height, square.width, 3), np.uint8)
        if part.area:
            rgb[part.within(square)] = scene.read(part).rgb
    rgb = cv2.resize(rgb, (size, size), interpolation=cv2.INTER_AREA if square.width > size else cv2.INTER_CUBIC)
    found = [outline for outline, score in zip(image.outlines, image.scores, strict=True) if score >= threshold]
    for polygons, colour in (([label.points for label in image.sample.labels], LABEL), (found, FOUND)):
        draw_outlines(rgb, [(points - (square.col, square.row)) * size / square.width for points in polygons], colour)
    rgb[-16:] = rgb[-16:] // 3
    _text(rgb, ascii(image.sample.image.name)[1:-1], 3, size - 4, (255, 255, 255), 0.38)
    rgb[:, -1] = rgb[-1] = 255
    return rgb


def sheet_rows(chips: Sequence[np.ndarray], columns: int) -> list[np.ndarray]:
    padded = [*chips, *(np.full_like(chips[0], 255) for _ in range(-len(chips) % columns))]
    return [np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)]


def _square_around(points: np.ndarray) -> Window:
    window = Window.around(points)
    side = max(window.height * 3 // 2, window.width * 3 // 2, 64)
    return Window(window.row + (window.height - side) // 2, window.col + (window.width - side) // 2, side, side)


def _to_plot(x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray) -> np.ndarray:
    return (MARGIN_PX + PLOT_PX * np.column_stack([x, 1 - np.asarray(y)])).round().astype(np.int32)


def _text(
    canvas: np.ndarray, text: str, x: int, y: int, colour: tuple[int, int, int] = _INK, scale: float = 0.5
) -> None:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)


def _axes(title: str, x_name: str, y_name: str) -> np.ndarray:
    """Empty axes from 0 to 1."""
    side, end = PLOT_PX + 2 * MARGIN_PX, PLOT_PX + MARGIN_PX
    canvas = np.full((side, side, 3), 255, np.uint8)
    _text(canvas, y_name, side // 2 - 4 * len(y_name), 18)
    canvas = np.ascontiguousarray(np.rot90(canvas))
    for fifth in range(6):
        at = MARGIN_PX + PLOT_PX * fifth // 5
        canvas[at, MARGIN_PX:end] = canvas[MARGIN_PX:end, at] = 215
        _text(canvas, f"{fifth / 5:.1f}", at - 12, end + 20)
        _text(canvas, f"{1 - fifth / 5:.1f}", MARGIN_PX - 32, at + 5)
    _text(canvas, title, MARGIN_PX, MARGIN_PX - 20, scale=0.6)
    _text(canvas, x_name, side // 2 - 4 * len(x_name), side - 14)
    return canvas
