"""Marking vessels in the report, and handing them on."""

import csv
import json
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from pyproj import Geod

import made_flights
from browsing import PHONE, drag, harbour_detection, on_screen, saved
from hullwatch.labels import load_dataset
from hullwatch.report.places import lattice
from hullwatch.report.scene_data import scale_of
from hullwatch.results import Failure
from hullwatch.scenes.georef import Georef
from made_detections import box, made_detection, write
from replay import draw, hull, replaying, save


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def export(page, folder, format, scope="shown"):
    page.click("#export")
    page.select_option("#scope", scope)
    page.select_option("#format", format)
    (file,) = saved(page, "#save", folder)
    page.keyboard.press("Escape")
    return file


def test_marks_are_made_with_one_key_taken_back_and_outlast_a_reload(harbour, visit, expect):
    page = visit(harbour)
    tally = page.locator("#tally")
    press(page, "ncnxnx")  # the second is only on AIS, so there is nothing to reject
    page.mouse.move(*on_screen(page, 320, 250))
    press(page, "a")
    expect(tally).to_have_text("1 confirmed · 1 rejected · 1 added · 2 to review")
    page.reload()
    expect(page.locator(".row .verdict")).to_have_text(["Confirmed", "Rejected", "Added"])
    expect(page.locator("#facts h2")).to_contain_text("#A1")

    press(page, "x")
    expect(tally).to_have_text("1 confirmed · 1 rejected · 2 to review")
    press(page, "u")
    expect(page.locator("#facts h2")).to_contain_text("#A1")
    press(page, "nc")
    expect(tally).to_have_text("1 rejected · 1 added · 3 to review")
    page.fill("#search", "")
    press(page, "cx")  # in a field, these are letters
    expect(tally).to_have_text("1 rejected · 1 added · 3 to review")


def test_among_those_to_review_each_mark_brings_up_the_next(harbour, visit, expect):
    page = visit(harbour)
    page.select_option("#reviewed", "open")
    page.click("#vessels .row")
    press(page, "cxc")
    expect(page.locator("#vessels .row")).to_have_count(1)
    expect(page.locator("#facts h2")).to_contain_text("ALBATROS")


def test_a_phone_can_confirm_and_add(harbour, visit, expect):
    page = visit(harbour, PHONE)
    page.tap("#vessels .row")
    page.tap("#confirm")
    expect(page.locator("#confirm")).to_have_attribute("aria-pressed", "true")
    page.tap("#fit")
    page.tap("#add")
    touch, ends = page.context.new_cdp_session(page), [on_screen(page, 200, y) for y in (180, 260)]
    for kind, fingers in (("touchStart", ends[:1]), ("touchMove", ends[1:]), ("touchEnd", [])):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in fingers]})
    assert float(page.input_value("[name=length]")) == pytest.approx(40, abs=1)
    expect(page.locator("#remove")).to_be_in_viewport(ratio=1)
    expect(page.locator("#tally")).to_have_text("1 confirmed · 1 added · 3 to review")


def test_marks_follow_a_rerun_and_another_tab_but_not_another_image_of_that_name(tmp_path, visit, expect):
    detection = harbour_detection(tmp_path)
    page = visit(write(tmp_path / "r.html", detection).paths[0])
    other = page.context.new_page()
    other.goto(page.url)
    page.check("#searched input")
    page.mouse.move(*on_screen(page, 200, 150))
    press(page, "nca")
    expect(other.locator("#tally")).to_have_text("1 confirmed · 1 added · 3 to review")
    expect(other.locator("#searched input")).to_be_checked()

    write(tmp_path / "r.html", replace(detection, ships=detection.ships[1:]))
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 confirmed · 1 added · 2 to review")
    expect(page.locator("#searched input")).not_to_be_checked()  # one is missing now

    with rasterio.open(detection.path, "r+") as raster:
        raster.write(np.full((300, 400), 9, np.uint8), 3)
    write(tmp_path / "r.html", detection)
    page.reload()
    expect(page.locator("#tally")).to_have_text("4 to review")


def test_a_browser_that_keeps_nothing_says_so_and_still_exports(harbour, visit, expect, tmp_path):
    refuse = "Storage.prototype.setItem = () => { throw new DOMException('full', 'QuotaExceededError') }"
    page = visit(harbour, before=lambda page: page.add_init_script(refuse))
    press(page, "nc")
    expect(page.locator("#unsaved")).to_be_visible()
    assert len(json.loads(export(page, tmp_path, "geojson", "confirmed").read_bytes())["features"]) == 1


def test_what_is_exported_is_what_is_shown_or_confirmed_as_the_result_has_it(tmp_path, visit, expect):
    detection = harbour_detection(tmp_path)
    named = replace(detection[2], vessel_name='=1+1,"Å"')
    detection = replace(detection, ships=(detection[1], named, detection[3]))
    page = visit(write(tmp_path / "r.html", detection).paths[0])
    page.check("#searched input")
    press(page, "ncnnx")

    with export(page, tmp_path, "csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["review"], row["ais_status"]) for row in rows] == [
        ("confirmed", "unmatched"), ("", "unseen"), ("rejected", "no_data"), ("", "matched"),
    ]  # fmt: skip
    assert rows[3]["vessel_name"] == "'" + named.vessel_name

    file = export(page, tmp_path, "geojson")
    shown = json.loads(file.read_bytes())
    assert pyogrio.read_info(file)["features"] == 3 and shown["unseen"][0]["mmsi"] == 257000003
    for feature, ship in zip(shown["features"], (detection[0], detection[2], named), strict=True):
        shared = feature["properties"].keys() & ship.properties().keys()
        assert len(shared) > 20 and all(feature["properties"][key] == getattr(ship, key) for key in shared)
        polygon = shapely.geometry.shape(feature["geometry"])
        assert polygon.exterior.is_ccw and polygon.hausdorff_distance(shapely.Polygon(ship.outline)) < 1e-6
    assert shown["scenes"][0]["searched"]

    confirmed = json.loads(export(page, tmp_path, "geojson", "confirmed").read_bytes())
    assert [feature["id"] for feature in confirmed["features"]] == [detection[0].id]
    assert not confirmed["scenes"][0]["searched"]  # or the ship that it leaves out would count as water


def test_text_for_the_radio_is_copied_and_the_confirmed_are_printed(harbour, visit, expect):
    page = visit(harbour, before=lambda page: page.add_init_script("print = () => document.title = 'printing'"))
    page.click("#vessels .row:has-text('ZEPHYR')")
    press(page, "ce")
    page.select_option("#scope", "confirmed")
    page.click("#copy")
    page.context.grant_permissions(["clipboard-read"])
    assert page.evaluate("navigator.clipboard.readText()") == (
        "1 of 5 vessels: confirmed.\n\nharbour.tif, imaged at an unknown time.\n\n"
        "Number 4. On AIS. Confirmed. Name ZEPHYR. MMSI 002 190 001. Position 34 degrees 00.000 minutes south, "
        "070 degrees 30.750 minutes west. Length 40 metres. Lying 090 or 270 degrees true.\n"
    )
    page.click("#print")
    expect(page).to_have_title("printing")
    expect(page.locator("#paper tbody tr")).to_contain_text(["ZEPHYR"])
    expect(page.locator("#paper tbody canvas[aria-label]")).to_have_count(1)


@pytest.mark.parametrize(
    ("crs", "grid"),
    [
        ("EPSG:32631", rasterio.Affine(0.4, 0.3, 700_000, 0.3, -0.4, 6_100_000)),
        ("EPSG:4326", rasterio.Affine(1e-5, 0, 179.9985, 0, -1e-5, 60)),
    ],
    ids=["turned", "oblong pixels across the antimeridian"],
)
def test_an_added_vessel_is_where_and_as_long_as_it_was_drawn(tmp_path, visit, crs, grid):
    detection = replaying().detect(save(tmp_path / "a.tif", draw(300, 400, [hull(50, 50, 40, 9)]), crs, grid))
    page = visit(write(tmp_path / "r.html", detection).paths[0])
    steps = np.hypot(*detection.georef.ground_steps([200, 150])[0])
    ends = np.array([(220, 100), (300, 220)])
    page.click("#add")
    drag(page, *((on_screen(page, *end, steps[0])[0], on_screen(page, *end, steps[1])[1]) for end in ends))
    page.fill("[name=beam]", "8")
    page.keyboard.press("Tab")
    (added,) = json.loads(export(page, tmp_path, "geojson", "confirmed").read_bytes())["features"]

    bearing, _, length_m = Geod(ellps="WGS84").inv(*detection.georef.lonlat(ends).ravel())
    found = added["properties"]
    assert (found["length_m"], found["axis_deg"]) == pytest.approx((length_m, bearing % 180), abs=1)
    assert (found["lon"], found["lat"]) == pytest.approx(detection.georef.lonlat([260, 160])[0], abs=1e-5)
    area_m2, _ = Geod(ellps="WGS84").geometry_area_perimeter(shapely.geometry.shape(added["geometry"]))
    assert (found["review"], found["shape"], area_m2) == ("added", "rectangle", pytest.approx(8 * length_m, rel=0.04))


def test_a_review_of_scenes_with_and_without_a_place_is_two_files(tmp_path, visit):
    plain, untouched = (made_detection([box(5, 5, 25, 12)], name) for name in ("a.png", "z.png"))
    report = write(tmp_path / "r.html", plain, harbour_detection(tmp_path), untouched, Failure("b.png", "gone"))
    page = visit(report.paths[0])
    press(page, "nx]]nce")
    placed, in_pixels = (json.loads(file.read_bytes()) for file in saved(page, "#save-review", tmp_path, 2))
    assert [feature["properties"]["review"] for feature in placed["features"]] == [None, "confirmed", None, None]
    (rejected,) = in_pixels["features"]
    assert shapely.geometry.shape(rejected["geometry"]).equals(shapely.box(5, 5, 25, 12))
    assert (placed["frame"], in_pixels["frame"], in_pixels["failed"][0]["source"]) == ("wgs84", "pixel", "b.png")


@pytest.mark.parametrize(("gsd_m", "side_px", "most"), [(0.5, 1000, 3), (10, 10980, 33)])
def test_the_lattice_is_small_and_true_between_its_nodes(gsd_m, side_px, most):
    from scipy.interpolate import RegularGridInterpolator

    georef = Georef(side_px, side_px, crs="EPSG:32633", transform=rasterio.Affine(gsd_m, 0, 6e5, 0, -gsd_m, 7e6))
    nodes = lattice(georef, side_px, side_px)
    xy = np.random.default_rng(0).uniform(0, side_px, (200, 2))
    placed = RegularGridInterpolator([np.linspace(0, side_px, len(nodes))] * 2, nodes)(xy[:, ::-1])
    assert len(nodes) <= most and np.abs(georef.pixels(placed) - xy).max() < 0.11


def test_a_rejected_thing_on_the_horizon_is_ignored_afterwards(tmp_path, visit):
    pose = replace(made_flights.sea().pose_looking_at((400, 400), 50, 10, -30), pitch_deg=-12)
    path = made_flights.photo(tmp_path / "a.jpg", draw(480, 640, [hull(300, 145, 60, 20)]), pose)
    detector = replaying()
    write(tmp_path / "a.html", found := detector.detect(path))
    page = visit(tmp_path / "a.html")
    press(page, "nx")
    page.click("#export")
    (review,) = saved(page, "#save-review", tmp_path)
    (feature,) = json.loads(review.read_text())["features"]
    assert feature["geometry"]["coordinates"][0][:-1] == found[0].outline.tolist()
    again = type(detector)(detector.bundle, backend=detector.backend, ignore=review).detect(path)
    assert (len(again), again.scene.ignored) == (0, 1)


def test_a_tilted_photograph_shows_its_position_error_and_its_review_comes_back_as_labels(tmp_path, visit, expect):
    ground = made_flights.sea()
    pose = replace(ground.pose_looking_at((400, 400), 50, 10, -30), pitch_deg=-12)
    rgb = made_flights.frame(ground, pose)
    (scenes := tmp_path / "scenes").mkdir()
    path = made_flights.photo(scenes / "a.jpg", rgb * (rgb[..., 2:] == 0), pose, RelativeAltitude="+30.0")
    found = replaying().detect(path, takeoff_height=20)
    write(tmp_path / "a.html", found)
    page = visit(tmp_path / "a.html")
    press(page, "n")
    expect(page.locator("#facts")).to_contain_text("m of that position")
    press(page, "c")
    page.reload()
    ends = np.array([(150, 400), (175, 440)])  # near the camera, where the scale is not that of the middle
    page.click("#add")
    step = scale_of(found).step_x
    drag(page, *(on_screen(page, *end, step) for end in ends))
    page.click("#export")
    (review,) = saved(page, "#save-review", scenes)
    marked = {f["properties"]["review"]: f["properties"] for f in json.loads(review.read_text())["features"]}
    ship, added = marked["confirmed"], marked["added"]
    bearing, _, length_m = Geod(ellps="WGS84").inv(*found.georef.lonlat(ends).ravel())
    assert (added["length_m"], added["axis_deg"]) == pytest.approx((length_m, bearing % 180), abs=1.5)
    (own,) = (one for one in found if one.id == ship["id"])
    assert ship["position_error_m"] == own.position_error_m
    label, _ = load_dataset(scenes).train[0].labels
    assert label.points.min(axis=0) == pytest.approx(own.outline_px.min(axis=0), abs=0.6)
