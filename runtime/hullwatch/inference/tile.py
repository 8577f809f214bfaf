"""One tile's algorithm: from its pixels to the hulls in it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hullwatch.backends import Backend
from hullwatch.bundle import Bundle, Thresholds
from hullwatch.errors import InferenceError
from hullwatch.geometry import Window
from hullwatch.inference.closer_look import crowded_blocks, look_closer
from hullwatch.inference.grid import Tile
from hullwatch.inference.pipeline import Stopwatch
from hullwatch.inference.screening import Examined, kept_cells, map_blocks
from hullwatch.ships.blob import quantise
from hullwatch.ships.stitch import TileHulls, outline_tile

# Outlining is many short calls. Two threads in it hand the GIL to and fro, and both crawl.
_OUTLINING = threading.Lock()


@dataclass(frozen=True)
class Model:
    """A bundle, with the tiling and the threshold in force, and its loaded networks."""

    bundle: Bundle
    backend: Backend
    screen: Backend | None = None
    record: Mapping[str, str] = field(default_factory=dict)  # what each result says of it
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    shortest_px: float = 0  # a blob that cannot hold a hull this long is not outlined

    def for_level(self, reduction: int) -> Model:
        """A reduced level answers only for long hulls, so it spends little on small boats."""
        return self if reduction == 1 else replace(self, shortest_px=self.bundle.pyramid.shortest_px)

    @functools.cached_property
    def thresholds(self) -> Thresholds:
        """Those that tiles are outlined at. A sure hull replaces its parts even where it is itself not reported."""
        own = self.bundle.thresholds
        return replace(own, score=min(own.score, self.bundle.pyramid.sure_score))

    def maps(self, rgb: np.ndarray) -> np.ndarray:
        """uint8 (N, H, W, 3) to the model's uint8 (N, maps, H, W)."""
        return self._run(self.backend, rgb, "network", "--precision fp32")

    def passed_cells(self, rgb: np.ndarray) -> np.ndarray:
        """True for each cell of a uint8 (H, W, 3) tile in which the screen sees anything."""
        assert self.screen is not None
        return self._run(self.screen, rgb[None], "screen", "--no-screen")[0, 0] >= quantise(
            self.bundle.thresholds.screen
        )

    def _run(self, backend: Backend, rgb: np.ndarray, stage: str, remedy: str) -> np.ndarray:
        with self.stopwatch.stage(stage):
            maps = backend.run(np.ascontiguousarray(rgb))
        if not maps.min():
            raise InferenceError(
                f"the {backend.name} backend gave NaN at {backend.precision}, so the scene was not examined; "
                f"try {remedy}"
            )
        return maps


class TilePixels(NamedTuple):
    tile: Tile
    rgb: np.ndarray  # covers `tile.seen`
    valid: np.ndarray | None = None  # covers `tile.kept`; None where every pixel has data


def examine(model: Model, tiles: Sequence[TilePixels], scene: Window) -> dict[Tile, Examined]:
    """The hulls in each of some tiles of one shape."""
    examined = {pixels.tile: found for pixels in tiles if (found := _examine_in_blocks(model, pixels, scene))}
    if whole := [pixels for pixels in tiles if pixels.tile not in examined]:
        batch = whole[0].rgb[None] if len(whole) == 1 else np.stack([pixels.rgb for pixels in whole])
        for pixels, maps in zip(whole, model.maps(batch), strict=True):
            look_closer(model.maps, pixels.rgb, maps, pixels.tile, model.bundle, model.shortest_px)
            examined[pixels.tile] = Examined(_outline(model, pixels, maps, scene))
    return examined


def _examine_in_blocks(model: Model, pixels: TilePixels, scene: Window) -> Examined | None:
    """Only what the screen passes. None where there is no screen, or the tile is better examined whole."""
    if model.screen is None:
        return None
    tile, rgb, valid = pixels
    passed = model.passed_cells(rgb)
    if not passed.any():
        return Examined(TileHulls(), kept_cells(passed, tile), 1.0)
    if not (drawn := map_blocks(model.maps, rgb, passed, tile, model.bundle)):
        return None
    maps, skipped = drawn
    if crowded_blocks(maps, tile, model.bundle):  # the screen is trained to pass a crowd, and not each boat in it
        return None
    return Examined(_outline(model, pixels, maps, scene), skipped, skipped.fraction(tile.kept, valid))


def _outline(model: Model, pixels: TilePixels, maps: np.ndarray, scene: Window) -> TileHulls:
    tile, _, valid = pixels
    kept = tile.without_halo(maps) if valid is None else tile.without_halo(maps) * valid
    with _OUTLINING, model.stopwatch.stage("outline"):
        return outline_tile(kept, tile.kept, scene, model.thresholds, model.shortest_px)
