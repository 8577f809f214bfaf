"""A drone's pictures through detection, on the backend that replays drawn hulls."""

import dataclasses
import json
from datetime import datetime, timezone

import numpy as np
import pytest
import rasterio
import shapely
from PIL import ExifTags, Image

from hullwatch.batch.journal import pack, unpack
from hullwatch.geometry import Window
from hullwatch.labels.load import load_dataset
from hullwatch.outputs import open_output
from hullwatch.results import IN_PIXELS, OUT_OF_REACH
from hullwatch.scenes.camera import CameraGeoref, Lens
from hullwatch.scenes.in_memory import camera_frame
from hullwatch.scenes.sea_view import SeaView
from hullwatch.scenes.to_rgb import ArrayScene
from hullwatch.scenes.unexamined import MASKED, decode
from made_flights import BOATS, GEOD, LENS_24, frame, misses_m, photo, place_of, sea
from replay import draw, hull, replaying

SEA = sea()
MIDDLE = (400, 400)
TILTED = SEA.pose_looking_at(MIDDLE, 90, 230, -50)
NOON = datetime(2024, 6, 1, 12, 30, tzinfo=timezone.utc)


def detect(source, card=None, **options):
    detector = replaying(**{"gsd_range_m": (0.1, 10)} | (card or {}))
    return type(detector)(detector.bundle, backend=detector.backend, **options).detect(source)


def with_horizon(ground=SEA):
    """A pose with sky in its view, and its frame. The sky is black, as the replayed maps need."""
    pose = ground.pose_looking_at(np.array(ground.rgb.shape[:2]) / 2, 50, 10, -30)
    pose = dataclasses.replace(pose, pitch_deg=-12)
    rgb = frame(ground, pose, size=(720, 960))
    return pose, rgb * (rgb[..., 2:] == 0)


@pytest.mark.parametrize("seed", range(6))
def test_hulls_are_placed_and_measured_at_any_heading_and_tilt(seed):
    yaw, roll = np.random.default_rng(seed).uniform((0, -8), (360, 8))
    pose = dataclasses.replace(SEA.pose_looking_at(MIDDLE, 110, yaw, -90 + 9 * seed), roll_deg=roll)
    lens = Lens(0.7, (0.004, -0.01), (-0.26, 0.11, 0.001, 0, -0.03)) if seed % 2 else LENS_24
    found = detect(camera_frame(frame(SEA, pose, lens), pose, lens))
    assert len(found) == 3 and max(misses_m(SEA, found)) < 0.3
    assert found.scene.frame == "wgs84" and found.scene.nodata == 0
    assert found.scene.examined == 1
    for *_, length, beam, axis in BOATS:
        ship = min(found, key=lambda ship: abs(ship.length_m - length))
        assert (ship.length_m, ship.width_m, ship.axis_deg) == pytest.approx((length, beam, axis), abs=1.2)
        assert shapely.Polygon(ship.outline_px).contains(shapely.Point(ship.x_px, ship.y_px))
        assert shapely.Polygon(ship.quad).contains(shapely.Point(ship.lon, ship.lat))


def test_a_long_ship_is_measured_truly_though_its_bow_is_twice_as_far_as_its_stern():
    ground = sea([(0, 0, 160, 24, 0)])
    pose = ground.pose_looking_at(MIDDLE, 80, 0, -28)
    rgb = frame(ground, pose)
    (ship,) = detect(camera_frame(rgb * (rgb[..., 2:] == 0), pose, LENS_24))
    assert ship.length_m == pytest.approx(160, abs=3) and misses_m(ground, [ship], [(0, 0)])[0] < 1.5


def test_only_the_sky_is_not_examined():
    pose, rgb = with_horizon()
    found = detect(camera_frame(rgb, pose, LENS_24))
    assert len(found) == 3 and max(misses_m(SEA, found)) < 1
    # Three degrees above the horizon is 15 above the middle: 666 tan 15° = 178 px, and more towards the sides.
    assert 0.24 < found.scene.masked < 0.255 and found.scene.nodata == 0 and OUT_OF_REACH in found.scene.doubts()
    cells = decode(found.scene.unexamined)
    assert (cells[: len(cells) * 2 // 10] == MASKED).all() and not cells[len(cells) * 3 // 10 :].any()
    far, *_, near = found
    assert far.position_error_m > 1.2 * near.position_error_m


def side_on(pose, boats):
    """A frame of upright boats, each with its range, its bearing, its length and its height."""
    camera, outlines = CameraGeoref(pose, LENS_24, 720, 960), []
    for range_m, bearing_deg, length_m, height_m in boats:
        east, north = np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg))
        across, up = (hull(0, 0, length_m, height_m, 90) + (0, height_m / 2)).T
        rays = [range_m * east + across * north, range_m * north - across * east, up - pose.height_m]
        outlines.append(camera.project(np.column_stack(rays)))
    return camera_frame(draw(720, 960, outlines), pose, LENS_24, NOON)


def test_ships_near_the_horizon_are_found_as_they_are_without_a_pose_and_placed_by_their_waterline(tmp_path):
    pose, _ = with_horizon()
    boats = [(310, -8, 30, 8), (700, 5, 60, 14), (2500, 25, 300, 70)]  # the last stands against the sky
    source = side_on(pose, boats)
    reports = (f"244000001,2024-06-01T12:{minute}:00Z,{pose.lat},{pose.lon},0\n" for minute in range(10, 51))
    (tmp_path / "ais.csv").write_text("mmsi,time,lat,lon,sog\n" + "".join(reports))
    found = detect(source, ais=tmp_path / "ais.csv")
    in_pixels = sorted(detect(source.image), key=lambda ship: ship.x_px)
    for ship, plain, boat in zip(sorted(found, key=lambda ship: ship.x_px), in_pixels, boats, strict=True):
        bearing_deg, _, range_m = GEOD.inv(pose.lon, pose.lat, ship.lon, ship.lat)
        assert (ship.x_px, ship.y_px) == pytest.approx((plain.x_px, plain.y_px), abs=2)
        assert (range_m, ship.length_m) == pytest.approx(boat[::2], rel=0.12)
        assert bearing_deg == pytest.approx(boat[1], abs=0.3) and ship.position_error_m > 0.15 * range_m
        assert ship.ais_status == "no_data"
    assert "horizon" in found.scene.ais["reason"]
    assert len(detect(source, aoi=shapely.box(pose.lon, -53, -3, -51))) == 2


def test_a_result_gives_back_the_outlines_of_ships_near_the_horizon(tmp_path):
    pose, _ = with_horizon()
    rgb = side_on(pose, [(270, -8, 30, 12), (700, 5, 60, 14), (2500, 25, 300, 70)]).image
    found = detect(photo(tmp_path / "a.jpg", rgb | draw(720, 960, [hull(200, 205, 40, 10)]), pose))
    with open_output(tmp_path / "ships.geojson", []) as output:
        output.add(found)
    (sample,) = load_dataset(tmp_path).train
    assert len(found) == 4
    for label, ship in zip(sample.labels, found, strict=True):
        assert shapely.hausdorff_distance(*map(shapely.Polygon, (label.points, ship.outline_px))) < 0.2


def test_a_views_pixels_are_square_on_the_sea_and_do_not_depend_on_the_window():
    rng, (pose, _) = np.random.default_rng(0), with_horizon()
    camera = CameraGeoref(pose, LENS_24, 720, 960)
    view = SeaView(ArrayScene(rng.integers(0, 255, (720, 960, 3), np.uint8)), camera, 0.2, 0.5)
    xy = view.from_picture(camera.reached[::7])
    assert view.to_picture(xy) == pytest.approx(camera.reached[::7], abs=1e-3)
    here, right, below = (camera.lonlat(view.to_picture(xy + step)).T for step in ((0, 0), (1, 0), (0, 1)))
    (across, _, wide_m), (along, _, tall_m) = GEOD.inv(*here, *right), GEOD.inv(*here, *below)
    assert tall_m == pytest.approx(wide_m, rel=0.01) and (along - across) % 360 == pytest.approx(90, abs=0.3)
    assert wide_m.min() == pytest.approx(0.2, rel=0.05) and 0.45 < wide_m.max() < 0.6
    part = Window(201, 243, 90, 300)
    assert (view.read(part).rgb == view.read(view.window).rgb[part.slices]).all()


@pytest.mark.parametrize("pitch", [-90, -60])
def test_a_picture_finer_than_the_model_suits_is_reduced_less_where_its_height_is_in_doubt(pitch):
    pose = SEA.pose_looking_at(MIDDLE, 15, 0, pitch)
    rgb, seen_m = frame(SEA, pose), []
    for error_m in (0.1, 30):
        found = detect(camera_frame(rgb, dataclasses.replace(pose, height_error_m=error_m), LENS_24))
        seen_m.append(found.scene.gsd_m / found.scene.zoom)
    assert 0.19 < seen_m[0] < 0.25 and seen_m[1] < seen_m[0] / 2


def test_a_photograph_is_placed_by_its_tags_and_the_height_of_a_deck(tmp_path):
    path = photo(tmp_path / "a.jpg", frame(SEA, TILTED), TILTED, RelativeAltitude="+70.00")
    unknown, known = detect(path), detect(path, takeoff_height=20, utc_offset=2)
    assert max(misses_m(SEA, known)) < 0.3 and known[0].time == "2024-06-01T12:30:00Z"
    assert unknown.scene.time is None and any("--utc-offset" in note for note in unknown.scene.assumed)
    for wide, narrow in zip(unknown, known, strict=True):
        assert narrow.position_error_m < 15 < wide.position_error_m
        assert 5 < GEOD.inv(wide.lon, wide.lat, narrow.lon, narrow.lat)[2] < wide.position_error_m
    with Image.open(path) as image:
        assert [ship.lon for ship in detect(image)] == pytest.approx([ship.lon for ship in unknown], abs=1e-6)
    assert detect(path, camera=False).scene.frame == "pixel"


@pytest.mark.parametrize(("orientation", "elements"), [(1, True), (3, False), (6, False), (8, True)])
def test_a_calibrated_lens_holds_however_the_picture_is_turned(tmp_path, orientation, elements):
    lens = Lens(0.67, (0.02, -0.01), (-0.26, 0.11, 0.01, -0.02, -0.03))
    calibration = {"DewarpData": "2018-09-07;1715.2,1715.2,51.2,-25.6,-0.26,0.11,0.01,-0.02,-0.03", "DewarpFlag": 0}
    path = photo(tmp_path / "a.jpg", frame(SEA, TILTED, lens), TILTED, orientation, None, elements, **calibration)
    found = detect(path)
    assert found.scene.width_px == (480 if orientation > 4 else 640) and max(misses_m(SEA, found)) < 0.3


ZEROS = dict.fromkeys(("GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"), "+0.00")


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"GimbalYawDegree": None}, {"camera_heading": 230}),
        ({"RelativeAltitude": None, "AbsoluteAltitude": "+140.0"}, {"camera_height": 90}),
        (ZEROS | {"FlightYawDegree": "-130.0"}, {"camera_pitch": -50}),
        ({"exif_tags": {ExifTags.Base.ExifImageHeight: 2560}}, {"fov": LENS_24.fov_deg}),  # it was cropped
    ],
)
def test_what_a_photograph_lacks_is_not_invented_and_an_option_gives_it(tmp_path, changes, options):
    path = photo(tmp_path / "a.jpg", frame(SEA, TILTED), TILTED, **changes)
    found = detect(path)
    assert [(ship.frame, ship.lon, ship.length_m, ship.position_error_m) for ship in found] == [
        ("pixel", None, None, None)
    ] * 3
    (note,) = (note for note in found.scene.assumed if IN_PIXELS in note)
    assert note.count("--") == 1 and f"--{next(iter(options)).replace('_', '-')}" in note
    assert max(misses_m(SEA, detect(path, **options))) < 0.3


def test_a_gimbals_yaw_of_zero_gives_way_to_the_aircrafts_heading(tmp_path):
    tags = {"GimbalYawDegree": "+0.00", "FlightYawDegree": "-130.0"}
    found = detect(photo(tmp_path / "a.jpg", frame(SEA, TILTED), TILTED, **tags))
    assert max(misses_m(SEA, found)) < 0.3 and found.scene.camera["yaw_error_deg"] == 15


def test_damaged_tags_never_cost_a_photograph_its_ships(tmp_path):
    rng, rgb = np.random.default_rng(0), frame(SEA, TILTED, size=(120, 160))
    names = [*ZEROS, "RelativeAltitude", "DewarpData", "DewarpFlag", "CalibratedFocalLength", "UTCAtExposure"]
    values = ["", "nan", "0", "-1e99", "1e99", "1/0", "x;1e99,9,9,9,9,9,9,9,9", "0000-00-00T00:00:00", "1e-99"]
    for _ in range(25):
        changes = {name: rng.choice(values) for name in rng.choice(names, 2)}
        scene = detect(photo(tmp_path / "a.jpg", rgb, TILTED, **changes)).scene
        assert scene.looked_at > 0, changes


def test_land_and_an_area_of_interest_apply_though_they_reach_behind_the_camera():
    pose, rgb = with_horizon()
    source, (lon, _) = camera_frame(rgb, pose, LENS_24), place_of(SEA, (14, 0))
    east = shapely.box(lon, -53, -3, -51)
    assert misses_m(SEA, found := detect(source, aoi=east), BOATS[2:])[0] < 1 and len(found) == 1
    assert len(detect(source, land=east)) == 3  # that boat is moored
    inland = detect(source, land=shapely.box(-5, -53, -3, -51))
    assert (len(inland), inland.scene.masked) == (0, 1)


def test_ais_names_the_ships_of_a_picture_whose_compass_is_out(tmp_path):
    boats = [(-90, 60, 30, 8, 0), (0, -10, 24, 7, 90), (70, 70, 40, 10, 40)]
    ground = sea(boats, gsd_m=0.4)
    pose, rgb = with_horizon(ground)
    unseen, too_far = (10, 110), (0, 900)
    rows = [
        f"{244000001 + number},2024-06-01T12:{minute}:00Z,{lat:.7f},{lon:.7f},0\n"
        for minute in range(10, 51)
        for number, (lon, lat) in enumerate(place_of(ground, boat) for boat in [*boats, unseen, too_far])
    ]
    (tmp_path / "ais.csv").write_text("mmsi,time,lat,lon,sog\n" + "".join(rows))
    source = camera_frame(rgb, dataclasses.replace(pose, yaw_deg=14, pitch_deg=-12.5), LENS_24, NOON)
    found = detect(source, ais=tmp_path / "ais.csv")
    assert [ship.mmsi for ship in sorted(found, key=lambda ship: ship.x_px)] == [244000001, 244000002, 244000003]
    assert [vessel.mmsi for vessel in found.unseen] == [244000004]


def test_a_placed_photograph_goes_into_every_format_and_comes_back_as_labels(tmp_path):
    pose, rgb = with_horizon()
    path = photo(tmp_path / "a.jpg", rgb, pose, RelativeAltitude="+30.0")
    found = detect(path, takeoff_height=20)
    (again,) = unpack(pack([found]), path, found.reading)
    assert again.georef.pose == found.georef.pose
    (out := tmp_path.with_name(f"{tmp_path.name}-out")).mkdir()
    for result in (tmp_path / "ships.geojson", *(out / f"a.{end}" for end in ("html", "tif", "png", "gpkg", "kml"))):
        with open_output(result, []) as output:
            output.add(found)
    document = json.loads((tmp_path / "ships.geojson").read_text())
    assert document["scenes"][0]["camera"]["height_m"] == 50
    with rasterio.open(out / "a.tif") as mask:
        assert mask.shape == (720, 960) and len(mask.gcps[0]) > 100
    (sample,) = load_dataset(tmp_path).train
    drawn = sorted(label.points[:, 0].min() for label in sample.labels)
    assert drawn == pytest.approx(sorted(ship.outline_px[:, 0].min() for ship in found), abs=0.6)
