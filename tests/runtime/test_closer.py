import dataclasses
from pathlib import Path

import cv2
import numpy as np
import pytest

from hullwatch import Detector
from hullwatch.bundle import Bundle, Thresholds, Tiling
from replay import Replay, draw, hull


class Blurry(Replay):
    """It cannot see a hull that is under 4 px wide."""

    def run(self, tiles):
        maps = super().run(tiles)
        for own in maps:
            np.maximum(own * (cv2.morphologyEx(own[0], cv2.MORPH_OPEN, np.ones((4, 4), np.uint8)) > 1), 1, out=own)
        return maps


def detector(tile=1024, crowd=6, fixed=False):
    return Detector(
        Bundle(Path("drawn"), "drawn", 2, Tiling(tile, 32, 32, fixed), Thresholds(crowd=crowd)), backend=Blurry()
    )


def marina(x, y, boats=8):
    """A row of boats that show, and a row of dinghies that do not."""
    return [hull(x + 10 * n, y + dy, 12, beam, 0) for n in range(boats) for dy, beam in ((0, 6), (16, 2))]


@pytest.mark.parametrize("seed", range(12))
def test_dinghies_in_a_crowd_are_found_in_their_true_places(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(200, 900, 2).tolist()
    boats = marina(rng.integers(5, width - 80), rng.integers(8, height - 30), 7)
    rgb = draw(height, width, boats)
    assert len(detector(crowd=0).detect(rgb)) == 7
    found = sorted((ship.x_px, round(ship.y_px)) for ship in detector().detect(rgb))
    assert np.array(found) == pytest.approx(np.array(sorted(tuple(boat.mean(axis=0)) for boat in boats)), abs=0.6)


def test_a_crowd_is_found_in_any_tile():
    rgb = draw(1000, 1000, [*marina(100, 100), *marina(800, 860)])
    assert len(detector(tile=320).detect(rgb)) == 32


@pytest.mark.parametrize(
    "boats", [marina(100, 100, 5), [hull(30 + 14 * n, 100, 60, 10, 0) for n in range(12)]], ids=["few", "large"]
)
def test_other_ships_cost_no_second_look(boats):
    looking = detector()
    assert len(looking.detect(draw(400, 400, boats))) >= 5 and looking.backend.tiles == 1


def test_a_small_tile_of_the_users_keeps_the_closer_look():
    small = Detector(detector().bundle, backend=Blurry(), tile=128)
    assert len(small.detect(draw(400, 400, marina(30, 50)))) == 16


def test_the_ragged_core_of_a_large_ship_is_no_crowd():
    rgb = draw(400, 400, [hull(200, 200, 150, 40)], cores=False)
    rgb[190:211:10, 150:251:10, 1] = 255
    looking = detector()
    assert len(looking.detect(rgb)) == 1 and looking.backend.tiles == 1


def test_a_large_ship_beside_a_crowd_keeps_its_first_maps():
    looking = detector()
    first = looking.backend.run
    # Enlarged, the large ship is not recognised.
    looking.backend.run = lambda tiles: np.maximum(
        first(tiles * (tiles[..., 2:] == 0) if tiles.shape[1] == 320 else tiles), 1
    )
    rgb = draw(400, 400, [*marina(100, 100), hull(140, 150, 200, 30)])
    rgb[130:170, :, 2] = 1
    lengths = sorted(ship.length_px for ship in looking.detect(rgb))
    assert lengths == pytest.approx([12] * 16 + [200], abs=1.5)


@pytest.mark.parametrize("options", [{"fixed": True}, {"tile": 224}])
def test_a_network_is_given_no_size_that_its_engine_would_refuse(options):
    assert len(detector(**options).detect(draw(256, 256, marina(100, 100)))) == 8


@pytest.mark.parametrize("crowd", [-1, 2.5, "6"])
def test_a_crowd_is_a_whole_number(crowd):
    with pytest.raises(ValueError, match="crowd"):
        dataclasses.replace(Thresholds(), crowd=crowd)
