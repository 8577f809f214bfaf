"""Scenes whose pixels or georeferencing could mislead: gaps, false alpha, oblong pixels, and rough control points."""

import numpy as np
import pytest
import shapely
import typer
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from hullwatch import Detector, Options
from hullwatch.cli.options import parse_range
from hullwatch.errors import InputError
from hullwatch.geometry import Window
from hullwatch.options import Reading
from hullwatch.scenes import open_scene
from hullwatch.scenes.geoid import sea_level_m
from hullwatch.scenes.georef import Georef
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.resampling import WarpedScene
from replay import Replay, draw, hull, replaying, save
from storage_forms import UTM, write_raster

SHIPS = [hull(60, 100, 70, 16, 0), hull(200, 100, 70, 16, 30), hull(320, 100, 70, 16, 90)]


def on_water(hulls=SHIPS, shape=(200, 400)):
    """Drawn maps, with a sea in the blue band, which the replaying backend does not read."""
    rgb = draw(*shape, hulls)
    rgb[..., 2] = np.random.default_rng(0).integers(40, 70, shape)
    return rgb


def whole(source, **reading):
    with open_scene(source, Reading(**reading)) as scene:
        return scene.read(scene.window)


@pytest.mark.parametrize("gap", [np.s_[100:101], np.s_[96:104], np.s_[:, 319:322], np.s_[::3]], ids=str)
@pytest.mark.parametrize("marked_by", ["nan", "nodata", "mask"])
def test_a_gap_across_a_ship_leaves_one_ship_and_counts_as_nodata(gap, marked_by, tmp_path):
    values, missing = on_water().astype("float32"), np.zeros((200, 400), bool)
    missing[gap] = True
    values[missing] = {"nan": np.nan, "nodata": -9999, "mask": 7}[marked_by]
    marks = {"nan": {}, "nodata": {"nodata": -9999}, "mask": {"mask": ~missing}}[marked_by]
    found = replaying(tile=96).detect(write_raster(tmp_path / "a.tif", values, **marks))
    assert [ship.length_px for ship in found] == pytest.approx([70] * 3, abs=3)
    assert found.scene.nodata == pytest.approx(missing.mean())


@pytest.mark.parametrize(("fill", "profile"), [(0, {}), (255, {"nodata": 255})])
def test_dropped_lines_of_an_8_bit_scene_are_bridged(fill, profile, tmp_path):
    rgb = on_water()
    rgb[80:82] = rgb[100] = fill
    found = replaying().detect(write_raster(tmp_path / "a.tif", rgb, **profile))
    assert [ship.length_px for ship in found] == pytest.approx([70] * 3, abs=3)
    assert found.scene.nodata == pytest.approx(3 / 200)


@pytest.mark.parametrize("seed", range(3))
def test_the_columns_of_dead_detectors_are_bridged_alike_in_any_window(seed):
    rng = np.random.default_rng(seed)
    rgb = rng.integers(20, 255, (600, 300, 3), np.uint8)
    dead = np.isin(np.arange(300), [17, 100, 101, 102, 298])
    rgb[:, dead] = rgb[300:500, 200] = 0  # the second is too short, as the shadow between two hulls is
    with open_scene(rgb) as scene:
        for place in rng.integers((0, 0, 1, 1), (600, 300, 400, 200), (40, 4)).tolist():
            window = Window(*place).intersection(scene.window)
            assert np.array_equal(scene.read(window).rgb, scene.read(scene.window).rgb[window.slices])
        pixels = scene.read(scene.window)
    assert (pixels.bridged == dead).all() and pixels.rgb[:, dead].min() >= 20


def test_black_water_between_two_hulls_is_no_dropped_line():
    rgb = draw(200, 400, [hull(200, 90, 180, 16), hull(200, 110, 180, 16)])
    assert np.array_equal(whole(rgb).rgb, rgb)


@pytest.mark.parametrize("seed", range(4))
def test_a_bridged_gap_is_the_same_in_any_window(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 255, (120, 130, 3)).astype("float32")
    for row, col, height, width in rng.integers((0, 0, 1, 1), (110, 120, 16, 60), (12, 4)):
        values[row : row + height, col : col + width] = np.nan
    with open_scene(values) as scene:
        full = scene.read(scene.window)
        assert full.bridged.any() and not full.valid.all()
        for place in rng.integers((0, 0, 1, 1), (80, 90, 40, 40), (100, 4)).tolist():
            assert np.array_equal(scene.read(window := Window(*place)).rgb, full.rgb[window.slices])


@pytest.mark.parametrize("land", [False, True])
@pytest.mark.parametrize("ships", [255, 0])
def test_infrared_that_is_0_over_water_is_not_alpha(ships, land, tmp_path):
    rgb = on_water()
    infrared = np.where(rgb[..., 0], ships, 0).astype(np.uint8)
    if land:
        infrared[160:] = np.random.default_rng(0).integers(200, 600, (40, 400)).clip(max=255)
    path = write_raster(tmp_path / "a.tif", np.dstack([rgb, infrared]))
    for bands in (None, (1, 2, 3)):
        found = replaying().detect(path, bands=bands)
        assert (len(found), found.scene.nodata) == (3, 0)


def test_the_nodata_option_overrides_the_file_and_every_guess(tmp_path):
    rgb = on_water()
    rgb[:, :90], rgb[:20, 300:] = 0, 9
    alpha = np.where(rgb.any(axis=2), 255, 0).astype(np.uint8)
    guessed, declared = write_raster(tmp_path / "a.tif", rgb), write_raster(tmp_path / "b.tif", rgb, nodata=0)
    for path in (guessed, declared, write_raster(tmp_path / "c.tif", np.dstack([rgb, alpha]))):
        assert (~whole(path).valid).sum() == 200 * 90
        assert (~whole(path, nodata=9).valid).sum() == 20 * 100
        assert whole(path, nodata=np.nan).valid is None
    with pytest.raises(InputError, match="uint8, so none can be --nodata -9999"):
        whole(guessed, nodata=-9999)


@pytest.mark.parametrize(("dtype", "low", "high"), [("uint8", 10, 61), ("int16", -100, 410), ("float32", 0.1, 0.2)])
def test_the_range_option_is_one_straight_line(dtype, low, high):
    values = np.array([[low - 0.1 * (high - low), low, low + 0.2 * (high - low), high, 2 * high]]).astype(dtype)
    assert whole(values, range=(low, high)).rgb[0, :, 0].tolist() == pytest.approx([0, 0, 51, 255, 255], abs=1)


def test_a_picture_is_drawn_as_the_options_showed_it_to_the_model(tmp_path):
    path = write_raster(tmp_path / "a.tif", on_water().astype("uint16") * 3 + 500)
    found = replaying().detect(path, range=(500, 1265), nodata=1)
    with reopen(found) as scene:
        assert len(found) == 3 and np.array_equal(scene.read(scene.window).rgb, on_water())


@pytest.mark.parametrize("text", ["5", "5,5", "9,1", "1,2,3", "a,b", "0,inf", "nan,1"])
def test_a_range_needs_a_low_and_a_high(text):
    assert parse_range(" -0.5, 3e3") == (-0.5, 3000)
    with pytest.raises(typer.BadParameter, match="0,3000"):
        parse_range(text)
    with pytest.raises(InputError, match="range"):
        Options(range=text.split(",") if "a" in text else [float(part) for part in text.split(",")])


class Watching(Replay):
    def __init__(self):
        super().__init__(streams=1)
        self.hull_boxes = []

    def run(self, tiles):
        self.hull_boxes += [np.ptp(np.nonzero(tile[..., 0] > 127), axis=1) + 1 for tile in tiles if tile.max() > 127]
        return super().run(tiles)


def oblong_scene(path, steps, hulls_m):
    """A UTM scene whose pixels step by `steps` metres, with hulls given in metres east and south of its centre."""
    (a, b), (d, e) = steps = np.array(steps, float)
    to_px = np.linalg.inv(steps * [[1], [-1]]).T
    rgb = draw(500, 900, [points @ to_px + (450, 250) for points in hulls_m])
    return save(path, rgb, "EPSG:32631", Affine(a, b, 500_000 - 450 * a - 250 * b, d, e, 6e6 - 450 * d - 250 * e))


GRIDS = {"wide": [[0.5, 0], [0, -1.5]], "tall": [[2, 0], [0, -1]], "slanted": [[1, 0.8], [0, -1]]}


@pytest.mark.parametrize("grid", GRIDS)
def test_the_model_sees_square_ground_pixels(grid, tmp_path):
    path, backend = oblong_scene(tmp_path / "a.tif", GRIDS[grid], [hull(0, 0, 100, 100)]), Watching()
    found = replaying(tile=2048, backend=backend).detect(path)
    assert backend.hull_boxes[0] * found.scene.gsd_m == pytest.approx([100, 100], abs=4)
    assert (found.scene.examined, found.scene.nodata) == pytest.approx((1, 0), abs=1e-3)
    assert "made square" in found.scene.assumed[-1]


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("axis_deg", [0, 50, 90])
def test_the_longest_ship_is_measured_on_any_grid(grid, axis_deg, tmp_path):
    (ship,) = replaying().detect(oblong_scene(tmp_path / "a.tif", GRIDS[grid], [hull(0, 0, 390, 60, axis_deg)]))
    assert (ship.x_px, ship.y_px) == pytest.approx((450, 250), abs=0.7)
    assert (ship.length_m, ship.width_m) == pytest.approx((390, 60), abs=3)


@pytest.mark.parametrize("grid", GRIDS)
def test_the_shore_is_as_wide_in_metres_on_any_grid(grid, tmp_path):
    boats = [hull(-50, -20, 30, 10), hull(50, -45, 30, 10), hull(0, 60, 30, 10)]  # 15 m and 40 m inland, and at sea
    path = oblong_scene(tmp_path / "a.tif", GRIDS[grid], boats)
    lonlat = Georef(1, 1, crs="EPSG:32631", transform=Affine(1, 0, 500_000, 0, -1, 6e6)).lonlat
    (land := tmp_path / "a.geojson").write_text(
        shapely.to_geojson(shapely.transform(shapely.box(-2000, -2000, 2000, 0).segmentize(200), lonlat))
    )
    found = Detector(replaying().bundle, backend=Replay(), land=land).detect(path)
    assert [round((ship.y_px - 250) * -GRIDS[grid][1][1], -1) for ship in found] == [-20, 60]
    assert found.scene.masked == pytest.approx(0.5 - 20 / (500 * -GRIDS[grid][1][1]), abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_warped_pixel_does_not_depend_on_the_window(seed):
    rng = np.random.default_rng(seed)
    values = np.ma.array(rng.integers(0, 255, (90, 110, 3), np.uint8))
    values[30:50, 40:70] = np.ma.masked
    scale = rng.uniform(0.3, 3)
    scene = WarpedScene(open_scene(values), np.array([[scale, rng.uniform(0, 1), 0], [0, 1 / scale, 0]]), 80, 80)
    full = scene.read(scene.window)
    for place in rng.integers((0, 0, 1, 1), (40, 40, 40, 40), (50, 4)).tolist():
        assert np.array_equal(scene.read(window := Window(*place)).rgb, full.rgb[window.slices])


def control_error_m(places, noise_m, seed, bend_m=0):
    """The worst error in a scene of 4,000 px at 0.5 m, fitted to points at these fractions of its sides."""

    def truth(xy):
        return xy * (0.5, -0.5) + (500_000, 5_000_000) + bend_m * (xy[:, :1] / 2000 - 1) ** 2

    rng = np.random.default_rng(seed)
    xy = np.array(places) * 4000 + rng.normal(0, 2, (len(places), 2))
    on_map = truth(xy) + rng.normal(0, noise_m, xy.shape)
    gcps = [GroundControlPoint(row, col, x, y) for (col, row), (x, y) in zip(xy, on_map, strict=True)]
    georef, probes = Georef(4000, 4000, crs=UTM["crs"], gcps=gcps), rng.uniform(0, 4000, (200, 2))
    assert georef.pixels(georef.lonlat(probes)) == pytest.approx(probes, abs=1e-3)
    exact = Georef(1, 1, crs=UTM["crs"], transform=Affine.identity())
    return np.hypot(*(exact.pixels(georef.lonlat(probes)) - truth(probes)).T).max()


def grid_of(cols, rows):
    return [(x, y) for x in np.linspace(0.05, 0.95, cols) for y in np.linspace(0.05, 0.95, rows)]


@pytest.mark.parametrize("places", [grid_of(3, 2), grid_of(2, 3), grid_of(5, 2), grid_of(2, 2), grid_of(4, 3)], ids=len)
def test_noisy_control_points_give_errors_of_their_own_size(places):
    assert max(control_error_m(places, 1, seed) for seed in range(10)) < 6


@pytest.mark.parametrize("places", [grid_of(3, 2), grid_of(3, 3), grid_of(6, 6)], ids=len)
def test_control_points_that_show_a_bend_are_followed(places):
    assert max(control_error_m(places, 1, seed, bend_m=60) for seed in range(5)) < 6


@pytest.mark.parametrize(("lon", "lat", "height_m"), [(79, 4.7, -107), (147, -8.4, 85), (0, 0, 17), (-180, -90, -30)])
def test_sea_level_is_as_published_for_egm96(lon, lat, height_m):
    assert sea_level_m(lon, lat) == pytest.approx(height_m, abs=12 if height_m == 85 else 2)


def test_an_oblique_view_is_located_at_sea_level_and_not_on_the_ellipsoid():
    one, east, south, up = np.eye(20)[0], np.eye(20)[1], -np.eye(20)[2], np.eye(20)[3]
    leaning = RPC(
        height_off=0, height_scale=500, lat_off=4.7, lat_scale=0.005, long_off=79, long_scale=0.005,
        line_off=499.5, line_scale=500, samp_off=499.5, samp_scale=500, line_num_coeff=south.tolist(),
        line_den_coeff=one.tolist(), samp_num_coeff=(east + up / 2).tolist(), samp_den_coeff=one.tolist(),
    )  # fmt: skip
    assert Georef(1000, 1000, rpcs=leaning).pixels([[79, 4.7]])[0] == pytest.approx([500 - 107 / 2, 500], abs=1.5)
