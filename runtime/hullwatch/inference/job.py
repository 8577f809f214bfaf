"""A scene made ready for a model: opened at the model's scale, with a grid of tiles for each level of the pyramid."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hullwatch.bundle import Bundle
from hullwatch.geometry import Window
from hullwatch.inference.grid import Grid, Tile
from hullwatch.inference.pyramid import Overview
from hullwatch.inference.tile import TilePixels
from hullwatch.options import Options
from hullwatch.results import AREA_NOT_APPLIED
from hullwatch.scenes import Scene
from hullwatch.scenes.inputs import Input
from hullwatch.scenes.resampling import Resampled, resample
from hullwatch.scenes.scene import Cloud
from hullwatch.scenes.unexamined import MASKED, NODATA, Gaps

if TYPE_CHECKING:
    from hullwatch.scenes.area import Area, Region

COLLAR_SEARCH_PX = (512, 2048)


class TileRead(NamedTuple):
    """A tile's pixels, and how many of those in its kept part have no data or are not wanted."""

    tile: Tile
    pixels: TilePixels | None  # None where there is nothing to examine
    nodata_px: int = 0
    masked_px: int = 0


@dataclass(frozen=True, eq=False)
class Level:
    """The scene at one size. Its pixel at x, y lies at `origin + reduction * (x, y)` in the finest level."""

    scene: Scene
    grid: Grid
    region: Region | None = None  # where to look, in the finest level's pixels
    reduction: int = 1
    origin: tuple[int, int] = (0, 0)
    gaps: Gaps | None = None  # the finest level notes here what it leaves out

    def to_finest(self, xy: np.ndarray) -> np.ndarray:
        return xy * self.reduction + self.origin

    def read(self, tile: Tile) -> TileRead:
        region, kept = self.region, tile.kept
        in_finest = Window(*(self.reduction * n for n in kept)).moved(*self.origin[::-1])
        if region is not None and not region.reaches(in_finest):
            if self.gaps:
                self.gaps.add(MASKED, kept)
            return TileRead(tile, None, masked_px=kept.area)
        inside = tile.seen.intersection(self.scene.window)
        pixels = self.scene.read(inside)
        rgb, valid = pixels.rgb, None if pixels.valid is None else pixels.valid[kept.within(inside)]
        known = valid
        if pixels.bridged is not None:  # a bridged gap is shown to the model, and still counts as nodata
            known = ~pixels.bridged[kept.within(inside)] & (True if valid is None else valid)
        with_data = wanted = kept.area if known is None else int(np.count_nonzero(known))
        if region is not None and self.gaps:
            within = region.mask(kept)
            wanted = int(np.count_nonzero(within if known is None else within & known))
            if wanted < with_data:
                self.gaps.add(MASKED, kept, ~within)
        if known is not None and self.gaps:
            self.gaps.add(NODATA, kept, ~known)
        if inside != tile.seen:
            rgb = np.zeros((tile.seen.height, tile.seen.width, 3), np.uint8)  # black, as beyond a training image
            rgb[inside.within(tile.seen)] = pixels.rgb
        shown = TilePixels(tile, rgb, valid) if valid is None or valid.any() else None
        return TileRead(tile, shown, kept.area - with_data, with_data - wanted)


@dataclass(frozen=True, eq=False)
class SceneJob:
    scene: Scene  # in its own pixels
    gsd_m: float | None
    resampled: Resampled  # from those to the finest level's
    levels: tuple[Level, ...]  # the finest first
    overviews: tuple[Overview, ...]  # the scenes of all but the finest, each filled by reading the level before
    cloud: Cloud

    @property
    def zoom(self) -> float:
        return self.resampled.zoom


def open_job(input: Input, bundle: Bundle, options: Options, area: Area | None, owner: ExitStack) -> SceneJob:
    """What it opens is closed with `owner`."""
    scene = owner.enter_context(input.open(options.reading))
    gsd_m = options.gsd if scene.georef is None else scene.georef.gsd_m
    resampled = resample(scene, input.name, gsd_m, bundle)
    zoom, seen, region = resampled.zoom, resampled.scene, None
    if area is not None and scene.georef is not None:
        region = area.region(scene.georef, scene.window, zoom, resampled.to_model)
    elif area is not None:
        scene.assumed = (*scene.assumed, AREA_NOT_APPLIED)
    anchor = _first_data(seen)
    levels = [Level(seen, Grid(seen.height, seen.width, bundle.tiling, anchor), region, gaps=Gaps(seen.window))]
    longest_px = min(math.hypot(seen.height, seen.width), bundle.limits.length_px(gsd_m) * zoom)
    overviews = []
    for factor in bundle.pyramid.factors:
        finer = levels[-1]
        if finer.reduction * factor * bundle.pyramid.shortest_px > longest_px:
            break
        overview = Overview(finer.scene, anchor, factor)
        owner.callback(overview.close)
        overviews.append(overview)
        anchor = overview.anchor
        x, y = (at + finer.reduction * by for at, by in zip(finer.origin, overview.origin[::-1], strict=True))
        grid = Grid(overview.height, overview.width, bundle.tiling, anchor)
        levels.append(Level(overview, grid, region, finer.reduction * factor, (x, y)))
    return SceneJob(scene, gsd_m, resampled, tuple(levels), tuple(overviews), scene.cloud())


def _first_data(scene: Scene) -> tuple[int, int]:
    """The row and column of the first pixel with data near the top-left corner.

    Borderline ships come and go with the phase of the network's stride. Anchored here, a collar does not move it.
    """
    for side in (1, *COLLAR_SEARCH_PX):
        valid = scene.read(Window(0, 0, side, side).intersection(scene.window)).valid
        if valid is None:
            break
        if valid.any():
            return divmod(int(valid.argmax()), valid.shape[1])
    return 0, 0
