import dataclasses
import itertools
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio

from hullwatch import Detector, HullwatchError
from hullwatch.bundle import SCREEN, Bundle, CloserLook, Thresholds, Tiling, load_bundle, sha256
from hullwatch.evaluation.agreement import ships_kept
from hullwatch.geometry import Window
from hullwatch.labels import Label, Sample, Shape
from hullwatch.scenes.demo import draw_harbour
from replay import Replay, draw, hull, save

CELL_PX = 16


class BlueScreen(Replay):
    """It passes the cells that hold any blue."""

    def run(self, tiles):
        count, height, width, _ = tiles.shape
        cells = tiles[..., 2].reshape(count, 1, height // CELL_PX, CELL_PX, width // CELL_PX, CELL_PX)
        return np.maximum(cells.max(axis=(3, 5)), 1)


def detector(screen, tile=192, fixed=False):
    bundle = Bundle(Path("drawn"), "drawn", 2, Tiling(tile, 32, 32, fixed), Thresholds(screen=0.5))
    return Detector(bundle, backend=Replay(), screen=screen)


def marked(height, width, hulls):
    """The screen sees only each hull's middle pixel."""
    rgb = draw(height, width, hulls)
    for x, y in (points.mean(axis=0).astype(int) for points in hulls):
        rgb[y, x, 2] = 255
    return rgb


def outlines(detection):
    return [ship.outline.tolist() for ship in detection]


@pytest.mark.parametrize(("seed", "fixed"), list(itertools.product(range(6), (False, True))))
def test_screening_changes_no_ship_that_it_passes(seed, fixed):
    rng = np.random.default_rng(seed)
    places = rng.uniform(20, (1980, 1880), (12, 2))
    rgb = marked(1900, 2000, [hull(x, y, rng.uniform(6, 30), 5, rng.uniform(0, 180)) for x, y in places])
    screened, whole = (detector(screen, fixed=fixed).detect(rgb) for screen in (BlueScreen(), False))
    assert outlines(screened) == outlines(whole) and len(whole) >= 10
    assert whole.scene.screened == 0 and screened.scene.screened > 0.6
    assert screened.scene.screened + screened.scene.examined == pytest.approx(1)


@pytest.mark.parametrize("seed", range(20))
def test_a_hull_is_followed_through_any_tiles_from_one_passed_cell(seed):
    rng = np.random.default_rng(seed)
    points = hull(*rng.uniform(300, 700, 2), 420, 40, rng.uniform(0, 180))
    rgb = draw(1000, 1000, [points])
    row, col = rng.choice(np.argwhere(rgb[..., 0]))
    rgb[row, col, 2] = 255
    tile = int(rng.choice([64, 128, 256]))
    screened, whole = (detector(screen, tile).detect(rgb) for screen in (BlueScreen(), False))
    assert outlines(screened) == outlines(whole) and screened[0].length_px == pytest.approx(420, abs=2)
    assert screened.scene.screened > 0.3


def test_a_screened_tile_costs_no_inference_and_nodata_is_not_counted_as_screened(tmp_path):
    rgb = np.ones((600, 1000, 3), np.uint8)
    rgb[:, 750:] = 0
    path = save(tmp_path / "a.tif", rgb, "EPSG:32631", rasterio.Affine(1, 0, 5e5, 0, -1, 5e6), nodata=0)
    looking = detector(BlueScreen(), 1024)
    scene = looking.detect(path).scene
    assert (looking.backend.tiles, scene.examined, scene.screened, scene.nodata) == (0, 0, 0.75, 0.25)
    assert not scene.doubts()


def test_a_screen_that_gives_nan_fails_the_scene():
    broken = BlueScreen()
    broken.run = lambda tiles: np.zeros((len(tiles), 1, 4, 4), np.uint8)
    with pytest.raises(HullwatchError, match="--no-screen"):
        detector(broken).detect(np.zeros((64, 64, 3), np.uint8))


def test_lost_ships_are_counted_by_size_and_a_lost_false_alarm_is_not():
    ships = [hull(50, 50, 10, 5), hull(300, 50, 40, 10), hull(50, 300, 40, 10), hull(300, 300, 40, 10)]
    unseen = draw(1000, 1000, [ships[0], hull(800, 800, 40, 10)])
    scenes = [np.maximum(marked(1000, 1000, ships[1:]), unseen), marked(400, 400, ships[:1])]
    samples = [
        Sample(Path("a.png"), *scene.shape[:2], tuple(Label(points, Shape.OUTLINE) for points in labelled), "a")
        for scene, labelled in zip(scenes, (ships, ships[:1]), strict=True)
    ]
    figures = ships_kept(samples, *(list(detector(screen).scan(scenes, 0.5)) for screen in (False, BlueScreen())))
    assert [figures[key] for key in ("ships", "kept", "small_kept", "larger_lost")] == [5, 0.8, 0.5, 0]


def far_from_land():
    rgb = np.random.default_rng(0).normal((30, 58, 66), 1.5, (3000, 3000, 3)).astype(np.uint8)
    harbour = draw_harbour()
    window = Window.around(harbour.outlines[-1]).grown(8)
    rgb[500 : 500 + window.height, 500 : 500 + window.width] = harbour.rgb[window.slices]
    return rgb


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_the_shipped_screen_passes_over_empty_sea_unless_told_not_to(backend):
    def look(**options):
        with Detector(backend=backend, **options) as shipped:
            found = shipped.detect(far_from_land())
        return len(found), found.scene.screened

    (ships, screened), whole, lowered = look(), look(screen=False), look(threshold=0.05)
    assert ships == 1 and screened > 0.8
    assert whole == (1, 0) and lowered[1] == 0


def test_no_screen_reaches_the_detector(cli, tmp_path):
    path = save(tmp_path / "a.tif", far_from_land())
    shares = []
    for flags in ([], ["--no-screen"]):
        cli("detect", path, "-o", tmp_path / "a.geojson", *flags)
        shares.append(json.loads((tmp_path / "a.geojson").read_text())["scenes"][0]["screened"])
    assert shares[0] > 0.9 and shares[1] == 0


@pytest.mark.parametrize("short", [{"kept": 0.994}, {"small_kept": 0.994}, {"ships": 199}])
def test_a_screen_that_loses_ships_is_not_used(short):
    bundle = load_bundle()
    graphs = [
        dataclasses.replace(graph, accuracy={**graph.accuracy, **short}) if graph.role == SCREEN else graph
        for graph in bundle.graphs
    ]
    with Detector(dataclasses.replace(bundle, graphs=tuple(graphs))) as unscreened:
        assert unscreened.detect(far_from_land()).scene.screened == 0


def test_a_screen_that_fails_its_self_check_sees_no_scene(tmp_path):
    bundle = load_bundle(shutil.copytree(load_bundle().root, tmp_path / "b"))
    answer = bundle.root / "self-check-screen.png"
    cv2.imwrite(str(answer), 255 - cv2.imread(str(answer), cv2.IMREAD_GRAYSCALE))
    with pytest.raises(HullwatchError, match=r"screen .* failed its self-check"):
        Detector(dataclasses.replace(bundle, files={**bundle.files, answer.name: sha256(answer)}))


class Counting(Replay):
    pixels = 0

    def run(self, tiles):
        self.pixels += tiles[..., 0].size
        return super().run(tiles)


def in_blocks(screen, halo=64, **card):
    bundle = Bundle(Path("drawn"), "drawn", 2, Tiling(1024, halo, 32), Thresholds(screen=0.5), **card)
    return Detector(bundle, backend=Counting(streams=1), screen=screen)


@pytest.mark.parametrize("seed", range(8))
def test_blocks_give_the_ships_of_whole_tiles_from_a_part_of_the_pixels(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(2300, 2900, 2).tolist()
    places = [*rng.uniform(5, (width - 5, height - 5), (4, 2)), (width / 2 + rng.uniform(-90, 90), height / 2)]
    rgb = marked(height, width, [hull(x, y, rng.choice([8, 40, 300]), 6, rng.uniform(0, 180)) for x, y in places])
    screened, whole = (in_blocks(screen, halo=(32, 48, 64, 96)[seed % 4]) for screen in (BlueScreen(), False))
    found = screened.detect(rgb)
    assert outlines(found) == outlines(whole.detect(rgb)) and len(found) >= 4
    assert found.scene.screened > 0.3 and found.scene.screened + found.scene.examined == pytest.approx(1)


def test_a_lone_ship_costs_one_block_and_lies_in_its_middle():
    looking, seen = in_blocks(BlueScreen()), []
    run = looking.backend.run
    looking.backend.run = lambda tiles: seen.append(tiles[0]) or run(tiles)
    assert len(looking.detect(marked(1024, 1024, [hull(500, 700, 20, 6)]))) == 1
    (block,) = seen
    assert block.shape == (320, 320, 3) and np.argwhere(block[..., 2])[0] == pytest.approx((160, 160), abs=24)


def test_a_tile_with_ships_all_over_it_is_examined_whole():
    looking = in_blocks(BlueScreen())
    places = itertools.product(range(100, 1000, 250), repeat=2)
    found = looking.detect(marked(1024, 1024, [hull(x, y, 20, 6) for x, y in places]))
    assert (len(found), found.scene.screened, looking.backend.pixels) == (16, 0, 1024**2)


def test_a_crowd_in_a_block_has_its_whole_tile_examined():
    crowd, unseen = [hull(400 + 12 * n, 450, 12, 6, 0) for n in range(8)], hull(900, 900, 12, 6)
    rgb = np.maximum(marked(1024, 1024, crowd), draw(1024, 1024, [unseen]))
    assert [len(in_blocks(BlueScreen(), closer_look=look).detect(rgb)) for look in (None, CloserLook())] == [8, 9]
