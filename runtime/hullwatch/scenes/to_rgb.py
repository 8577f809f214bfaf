"""From stored bands to 8-bit RGB and a validity mask. Files and arrays differ only in how their values are read."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from hullwatch.errors import InputError
from hullwatch.geometry import Window
from hullwatch.options import AS_STORED, Reading
from hullwatch.scenes.bands import MAX_BANDS, choose_bands, find_infrared
from hullwatch.scenes.nodata import WIDEST_GAP_PX, DroppedLines, bridge_gaps, broad_nodata, equal_in_all_bands, is_alpha
from hullwatch.scenes.scaling import Scaling, fit_scaling
from hullwatch.scenes.scene import Pixels, Scene, split

SAMPLE_PX = 128
SAMPLES_PER_SIDE = 8
FEWEST_PHOTO_LEVELS = 16
MAX_LEADING_BANDS = 16  # in an array of (bands, height, width)

_USUAL_FILLS = (0, 32_767, 65_535, -999, -9999, -10_000, -32_767, -32_768)


@dataclass(frozen=True)
class Storage:
    """What a source says about its bands. Each sequence has an item for every band."""

    dtype: np.dtype
    roles: Sequence[str]
    names: Sequence[str | None]
    nodata: Sequence[float | None]
    alpha_is_certain: bool = False
    palette: np.ndarray | None = None  # (entries, 4) RGBA
    bits: int | None = None
    calibration: Sequence[tuple[float, float]] | None = None  # the scale and the offset that give one unit to all


class StoredScene(Scene):
    """A subclass sets `height` and `width`, and calls `_interpret` once it can fetch values."""

    @abstractmethod
    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        """The stored values, as (height, width, bands). Bands count from 0."""

    @abstractmethod
    def _mask(self, window: Window) -> np.ndarray | None:
        """True where the source's separate mask marks data, or None if it has no such mask."""

    def read(self, window: Window) -> Pixels:
        if not window.area:
            return Pixels(np.zeros((window.height, window.width, 3), np.uint8))
        rgb, valid = self._rgb_and_validity(window)
        if valid is None or valid.all():
            return Pixels(rgb)
        bridged = None
        if valid.any() or min(valid.shape) <= WIDEST_GAP_PX:  # a gap's other side may lie outside the window
            around = window.grown(WIDEST_GAP_PX).intersection(self.window)
            rgb, known = self._rgb_and_validity(around)
            known = np.ones(rgb.shape[:2], bool) if known is None else known
            bridged = bridge_gaps(rgb := rgb.copy(), known)[window.within(around)]
            rgb, valid = rgb[window.within(around)], valid | bridged
        rgb = cv2.bitwise_and(rgb, rgb, mask=valid.view(np.uint8))
        return Pixels(rgb, None if valid.all() else valid, bridged if bridged is not None and bridged.any() else None)

    def _rgb_and_validity(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        values, valid = self._values_and_validity(window)
        if self._palette is not None:
            rgba = self._palette.take(values[..., 0], axis=0, mode="clip")
            values, valid = rgba[..., :3], _and(valid, rgba[..., 3] != 0)
        elif self._dropped_lines and (kept := self._dropped_lines.kept(window, values)) is not None:
            valid = _and(valid, kept)
        rgb = np.ascontiguousarray(self._scaling.apply(values))
        return cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB) if rgb.shape[2] == 1 else rgb, valid

    def _interpret(self, label: str, storage: Storage, reading: Reading) -> None:
        """Choose the bands, the nodata and the scaling, once for the scene."""
        count = len(storage.roles)
        if storage.dtype.kind not in "buif":
            raise InputError(f"{label}: its values are {storage.dtype}; an optical image of real numbers is needed")
        if count > MAX_BANDS:
            raise InputError(f"{label}: it has {count:,} bands, and the limit is {MAX_BANDS:,}")
        roles = self._roles_with_alpha(storage, reading.bands)
        self._bands, note = choose_bands(label, roles, storage.names, reading.bands)
        self._assume(note)
        self._palette = storage.palette if self._bands == [0] else None
        self._calibration = np.array(storage.calibration or [(1, 0)] * count, np.float64)
        self._alpha = [band for band, role in enumerate(roles) if role == "alpha" and band not in self._bands][:1]
        self._nodata = _as_stored([storage.nodata[band] for band in self._bands], storage.dtype)
        self._only_broad = False  # whether the nodata value counts only in areas wider than a hull
        eight_bit = storage.dtype in (np.uint8, np.bool_) or self._palette is not None
        if reading.nodata is not None:
            self._nodata = _as_stored([reading.nodata] * len(self._bands), storage.dtype)
            self._alpha = self._alpha if storage.alpha_is_certain else []
            if self._nodata is None and np.isfinite(reading.nodata):
                raise InputError(f"{label}: its values are {storage.dtype}, so none can be --nodata {reading.nodata:g}")
        elif self._nodata is None and not eight_bit:
            self._find_fill()
        elif self._nodata is None and self.georef is not None and self._palette is None and not self._alpha:
            self._find_8_bit_collar()
        self._scaling = self._choose_scaling(storage, reading.range, eight_bit)
        if self._scaling != Scaling():
            self._assume(str(self._scaling))
        if self._nodata is not None and self._palette is None:
            black, white = np.array(self._scaling.black), np.array(self._scaling.white)
            brightness = (self._nodata - black) / (white - black)
            self._only_broad |= bool(((brightness >= 0.8) & (brightness <= 4)).all())  # a saturated hull's value
        # The value of dropped lines, unless every pixel of that value is nodata already.
        fill = self._nodata if self._only_broad else None
        if self._nodata is None and reading.nodata is None:
            fill = np.zeros(len(self._bands), storage.dtype)
        self._dropped_lines = None if fill is None else DroppedLines(self.window, fill, partial(self._equal, fill))

    def _choose_scaling(self, storage: Storage, asked: tuple[float, float] | None, eight_bit: bool) -> Scaling:
        if asked is not None:
            return Scaling(asked[:1], asked[1:], "as --range says")
        if self._palette is not None:
            return Scaling()
        if eight_bit and storage.calibration is None:
            bits = 1 if storage.dtype == np.bool_ else min(storage.bits or 8, 8)
            return Scaling((0,), (2**bits - 1,), f"{bits}-bit data")
        return fit_scaling(self._samples(), self._calibration[self._bands].T)

    def _equal(self, levels: np.ndarray, window: Window) -> np.ndarray:
        return equal_in_all_bands(self._values(window, self._bands), levels)

    def _assume(self, note: str | None) -> None:
        if note:
            self.assumed = (*self.assumed, note)

    def _roles_with_alpha(self, storage: Storage, asked: Sequence[int] | None) -> list[str]:
        """GDAL marks any fourth 8-bit band as alpha, infrared too, and a real alpha band often goes unmarked."""
        roles, last = list(storage.roles), len(storage.roles) - 1
        unmarked = len(roles) in (2, 4) and roles[last] == "undefined" and storage.names[last] is None
        if storage.alpha_is_certain or not (roles[last] == "alpha" or unmarked) or last + 1 in (asked or ()):
            return roles
        samples = [self._values(window, [*range(min(last, 3)), last]) for window in self._sample_windows()]
        full = max(sample[..., -1].max() for sample in samples)
        named = find_infrared(roles, storage.names) == last
        if not named and (full in (1, 255, 65_535) or not unmarked) and is_alpha(samples):
            roles[last] = "alpha"
        elif not unmarked:
            roles[last] = "undefined"
            self._assume(f"band {last + 1} is marked as alpha but holds an image, so it masks nothing")
        return roles

    def _grey_corners(self) -> Iterator[np.ndarray]:
        for row, col in ((row, col) for row in (0, self.height - 1) for col in (0, self.width - 1)):
            corner = self._values(Window(row, col, 1, 1), self._bands)[0, 0]
            if (corner == corner[0]).all():
                yield corner

    def _find_fill(self) -> None:
        """If a corner holds a common fill value, treat that value as an undeclared nodata collar."""
        for corner in self._grey_corners():
            value = float(corner[0])
            if value in _USUAL_FILLS or 1e30 < abs(value) < np.inf:
                self._nodata, self._only_broad = corner, 0 < value < 1e30
                self._assume(f"{value:g} is nodata: none is declared, and that value fills a corner")
                return

    def _find_8_bit_collar(self) -> None:
        """Find an undeclared black or white collar. Only broad areas count, as shadows and hulls have those values."""
        if self._mask(Window(0, 0, 1, 1)) is not None:
            return
        self._nodata = next((corner for corner in self._grey_corners() if corner[0] in (0, 255)), None)
        if self._nodata is None:
            return
        levels = np.unique(np.concatenate([values[valid] for values, valid in self._samples()]))
        if 0 < len(levels) < FEWEST_PHOTO_LEVELS:
            self._nodata = None  # it is a drawing, and that value is its background
        else:
            self._only_broad = True
            self._assume(f"broad areas of {self._nodata[0]} are nodata: none is declared, and a corner has that value")

    def _sample_windows(self) -> Iterator[Window]:
        def spans(length: int) -> list[tuple[int, int]]:
            if length <= SAMPLE_PX * SAMPLES_PER_SIDE:
                return [(0, length)]
            return [(int(start), SAMPLE_PX) for start in np.linspace(0, length - SAMPLE_PX, SAMPLES_PER_SIDE)]

        for row, height in spans(self.height):
            for col, width in spans(self.width):
                yield Window(row, col, height, width)

    def _samples(self) -> list[tuple[np.ndarray, np.ndarray]]:
        def sample(window: Window) -> tuple[np.ndarray, np.ndarray]:
            values, valid = self._values_and_validity(window)
            return values, np.ones(values.shape[:2], bool) if valid is None else valid

        samples = [sample(window) for window in self._sample_windows()]
        side = SAMPLE_PX * SAMPLES_PER_SIDE
        missing = SAMPLE_PX**2 - sum(np.count_nonzero(valid) for _, valid in samples)
        # The sampling grid can miss a narrow swath. The scene is then searched until there are enough valid pixels.
        for window in split(self.window, side):
            if missing <= 0 or max(self.height, self.width) <= side or len(samples) >= SAMPLES_PER_SIDE**2 + 4:
                break
            values, valid = sample(window)
            if valid.any():
                samples.append((values, valid))
                missing -= np.count_nonzero(valid)
        return samples

    def _values_and_validity(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        values, valid = self._values(window, self._bands + self._alpha), self._mask(window)
        if self._alpha:
            valid = _and(valid, values[..., -1] > 0)
            values = select_bands(values, range(len(self._bands)))
        if self._nodata is not None:
            empty: np.ndarray | None = equal_in_all_bands(values, self._nodata)
            if self._only_broad and empty is not None and empty.any():
                empty = broad_nodata(window, self.window, empty, partial(self._equal, self._nodata))
            if empty is not None and empty.any():
                valid = _and(valid, ~empty)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            valid = _and(valid, equal_in_all_bands(finite.view(np.uint8), np.ones(len(self._bands), np.uint8)))
        return values, valid


def select_bands(values: np.ndarray, bands: Sequence[int]) -> np.ndarray:
    """Pick bands from (height, width, bands) values, without a copy if all are picked in order."""
    if list(bands) == list(range(values.shape[2])):
        return values
    chosen = np.empty((*values.shape[:2], len(bands)), values.dtype)
    for index, band in enumerate(bands):  # several times as fast as indexing the last axis with a list
        chosen[..., index] = values[..., band]
    return chosen


def _as_stored(nodata: Sequence[float | None], dtype: np.dtype) -> np.ndarray | None:
    """Each band's nodata value in the band's own type; None unless every band has one that it can hold."""
    wanted = np.array(nodata, np.float64)
    with np.errstate(all="ignore"):
        stored = wanted.astype(dtype)
    return stored if np.isfinite(wanted).all() and (dtype.kind == "f" or (stored == wanted).all()) else None


def _and(valid: np.ndarray | None, other: np.ndarray) -> np.ndarray:
    return other if valid is None else valid & other


class ArrayScene(StoredScene):
    """An array of (height, width), (height, width, bands) or (bands, height, width), masked or not.

    With `picture`, it is a decoded JPEG or PNG: its bands come last, and a fourth is alpha.
    `locate` gives the georeferencing, once the height and width are known.
    """

    def __init__(
        self,
        array: np.ndarray,
        name: str = "array",
        reading: Reading = AS_STORED,
        *,
        picture: bool = False,
        locate: Callable[[int, int], Any] = lambda height, width: None,
    ) -> None:
        if array.ndim not in (2, 3) or not array.size:
            raise InputError(f"{name}: its shape is {array.shape}; (height, width) or (height, width, bands) is needed")
        if array.ndim == 2:
            array = array[..., None]
        elif not picture and array.shape[2] > 4 and array.shape[0] < min(array.shape[2], MAX_LEADING_BANDS + 1):
            array = array.transpose(1, 2, 0)
            self._assume("the array's first axis holds its bands")
        self.name = name
        self.height, self.width, count = array.shape
        self.georef = locate(self.height, self.width)
        self._array, self._masked = np.asarray(array), np.ma.getmask(array)
        roles = ["red", "green", "blue", "alpha"][:count] if count == 3 or (picture and count == 4) else None
        unknown = [None] * count
        storage = Storage(array.dtype, roles or ["undefined"] * count, unknown, unknown, alpha_is_certain=picture)
        self._interpret(name, storage, reading)

    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        return select_bands(self._array[window.slices], bands)

    def _mask(self, window: Window) -> np.ndarray | None:
        if not isinstance(self._masked, np.ndarray):
            return None
        # rasterio masks each band on its own, so dark water is masked wherever one band is 0.
        masked = self._masked[window.slices]
        return ~np.logical_and.reduce([masked[..., band] for band in self._bands])
