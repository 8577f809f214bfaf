"""The pyramid, on drawn maps."""

import cv2
import numpy as np
import pytest

from hullwatch import Detector
from hullwatch.bundle import CloserLook, Pyramid, Tiling
from hullwatch.geometry import Window
from hullwatch.inference import pyramid
from hullwatch.inference.grid import Grid
from hullwatch.inference.job import Level
from hullwatch.inference.pyramid import Overview, merge_levels
from hullwatch.scenes import open_scene
from hullwatch.ships.hulls import Hull
from replay import Replay, draw, hull, replaying

LEVELS = Pyramid((3, 3), shortest_px=40)


class ShortSighted(Replay):
    """It sees a hull that is over 24 px wide as rows of doubtful boats."""

    def run(self, tiles):
        maps = super().run(tiles)
        for own in maps:
            broad = cv2.morphologyEx(own[0], cv2.MORPH_OPEN, np.ones((25, 25), np.uint8)) > 128
            rows, cols = np.indices(broad.shape) % 32
            own[:, broad] = own[:, broad] * 0.8 + 1
            own[:, broad & ((rows < 6) | (cols < 6))] = 1
        return maps


@pytest.mark.parametrize("seed", range(20))
def test_an_overview_is_the_scene_shrunk_from_its_anchor_whatever_the_tiles(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(pyramid, "IN_MEMORY_BYTES", 1000 if seed % 2 else 10**9)
    rgb = rng.integers(0, 255, (*rng.integers(1, 400, 2), 3), np.uint8)
    scene, factor, anchor = open_scene(rgb), int(rng.integers(2, 5)), tuple(rng.integers(0, 40, 2).tolist())
    level = Level(scene, Grid(scene.height, scene.width, Tiling(32 * int(rng.integers(1, 6)), 16, 32), anchor))
    with Overview(scene, anchor, factor) as overview:
        for tile in level.grid:
            overview.add(level.read(tile).pixels)
        laid = Window(*overview.origin, factor * overview.height, factor * overview.width)
        padded = cv2.copyMakeBorder(rgb, *scene.window.margins_in(laid), cv2.BORDER_REPLICATE)
        expected = padded.reshape(overview.height, factor, -1, factor, 3).mean(axis=(1, 3))
        assert np.abs(overview.read(overview.window).rgb - expected).max() <= 0.51
        assert tuple(factor * np.array(overview.anchor) + overview.origin) == anchor


@pytest.mark.parametrize(("length", "tile"), [(300, 128), (500, 1024), (1000, 512)])
def test_a_hull_too_large_for_the_network_is_one_ship_and_a_boat_beside_it_stays(length, tile):
    rgb = draw(700, 1300, [hull(650, 330, length, length / 7, 80), hull(650, 600, 30, 8)])
    assert len(replaying(tile, backend=ShortSighted()).detect(rgb)) > 4
    ship, boat = replaying(tile, backend=ShortSighted(), pyramid=LEVELS).detect(rgb)
    assert (ship.x_px, ship.y_px, ship.length_px) == pytest.approx((650, 330, length), abs=0.02 * length)
    assert (boat.x_px, boat.y_px, boat.length_px) == pytest.approx((650, 600, 30), abs=0.1)


def test_a_threshold_above_a_sure_hulls_score_does_not_bring_its_parts_back():
    rgb = draw(400, 600, [hull(300, 200, 300, 42)])
    bundle = replaying(1024, pyramid=LEVELS).bundle
    backend = Replay()  # the finest level is the surer, of two halves
    rgb[:, 298:302, 2] = 255
    backend.run = lambda tiles: Replay().run(tiles * (tiles[..., 2:] < 255) if tiles.shape[2] > 256 else tiles)
    assert len(Detector(replaying(1024).bundle, backend=backend).detect(rgb)) == 2
    (ship,) = Detector(bundle, backend=backend, threshold=0.999).detect(rgb)
    assert ship.length_px == pytest.approx(300, abs=4)


@pytest.mark.parametrize(("gsd", "tiles"), [(None, 3), (1, 3), (2, 2), (10, 1)])
def test_a_level_is_left_out_where_its_hulls_would_be_longer_than_any_ship(gsd, tiles):
    detector = replaying(1024, pyramid=LEVELS)
    detector.detect(draw(600, 600, []), gsd=gsd)
    assert detector.backend.tiles == tiles


def merged(fine, coarse):
    levels = [[Hull(points, score, ()) for points, score in level] for level in (fine, coarse)]
    return sorted((round(np.ptp(found.outline[:, 0])), found.score) for found in merge_levels(levels, LEVELS))


def test_two_rafted_ships_that_the_finer_level_sees_whole_stay_two():
    fine = [(hull(100, 90, 150, 20), 0.9), (hull(100, 110, 146, 20), 0.85)]
    assert merged(fine, [(hull(100, 100, 152, 40), 0.95)]) == [(146, 0.85), (150, 0.95)]


def test_a_row_of_boats_is_not_swallowed_by_the_ship_that_it_resembles_from_afar():
    fine = [(hull(30 + 20 * n, 100, 30, 10, 0), 0.9) for n in range(8)]
    assert merged(fine, [(hull(100, 100, 160, 34), 0.9)]) == [(10, 0.9)] * 8


def test_parts_give_way_to_a_sure_hull_and_not_to_a_doubtful_one():
    fine = [(hull(60, 100, 70, 20), 0.9), (hull(140, 100, 60, 20), 0.5)]
    assert merged(fine, [(hull(100, 100, 150, 20), 0.85)]) == [(150, 0.9)]
    assert merged(fine, [(hull(100, 100, 150, 20), 0.6)]) == [(60, 0.5), (70, 0.9)]


@pytest.mark.parametrize(("beside", "ships", "tiles"), [([], 6, 2), ([hull(180, 300, 240, 30)], 7, 3)])
def test_a_reduced_level_looks_closer_only_beside_a_long_hull(beside, ships, tiles):
    """Six boats that are too long to be a crowd at full size are one at a third of it."""
    rgb = draw(768, 768, [*(hull(40 + 50 * n, 200, 36, 12, 0) for n in range(6)), *beside])
    looking = replaying(1024, backend=Replay(streams=1), pyramid=Pyramid((3,)), closer_look=CloserLook())
    assert (len(looking.detect(rgb)), looking.backend.tiles) == (ships, tiles)
