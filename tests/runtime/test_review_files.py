"""A saved review as labels to score against, and as the file of --ignore."""

import json

import numpy as np
import pytest
from rasterio import Affine

from browsing import drag, harbour_detection, on_screen, saved
from hullwatch import Detector, InputError
from hullwatch.evaluation.evaluate import evaluate
from hullwatch.labels import Shape, load_dataset, summarise
from hullwatch.scenes.georef import Georef
from hullwatch.ships.hulls import Hull
from hullwatch.ships.ignore import FixedThings
from made_detections import box, made_detection, write
from made_reviews import MARKS, ROCK, SHIP, SIZE, reviewed_scene, write_review
from replay import Replay, draw, hull, replaying, save

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

CRS, GRID = "EPSG:32631", Affine(0.5, 0, 500_000, 0, -0.5, 6_100_000)
NEW = hull(250, 40, 30, 10)


def scores(review):
    metrics = evaluate(replaying(), load_dataset(review).train).metrics()
    return tuple(metrics["ships"][key] for key in ("found", "missed", "false_alarms")), metrics


def ignoring(review):
    return Detector(replaying().bundle, backend=Replay(), ignore=review)


def test_what_the_browser_saves_is_read_as_it_was_marked(tmp_path, visit, expect):
    found = replaying().detect(harbour_detection(tmp_path).path)
    page = visit(write(tmp_path / "r.html", found).paths[0])
    for ship, key in ((found[0], "c"), (found[1], "x")):
        page.mouse.click(*on_screen(page, ship.x_px, ship.y_px))
        page.keyboard.press(key)
    page.click("#add")
    drag(page, on_screen(page, 230, 200), on_screen(page, 290, 200))
    page.click("#export")
    (review,) = saved(page, "#save-review", tmp_path)
    write(tmp_path / "harbour.tif.geojson", found)  # a result beside it is not taken for the labels

    (sample,) = load_dataset(tmp_path).train
    assert [label.shape for label in sample.labels] == [Shape.OUTLINE, Shape.RECTANGLE]
    centres = [points.mean(axis=0) for points in (*(ship.points for ship in sample.labels), *sample.review.rejected)]
    assert np.array(centres) == pytest.approx(np.array([(100, 50), (260, 200), (300, 120)]), abs=1)
    assert scores(review)[0] == (1, 1, 1)
    again = ignoring(review).detect(tmp_path / "harbour.tif")
    assert [ship.id for ship in again] == [ship.id for ship in found if ship is not found[1]]
    assert (again.scene.ships, again.scene.ignored) == (3, 1)
    expect(visit(write(tmp_path / "s.html", again).paths[0]).locator("#coverage")).to_contain_text("1 fixed object")


def test_only_what_was_reviewed_is_scored(tmp_path):
    counts, metrics = scores(review := reviewed_scene(tmp_path, [NEW]))
    assert counts == (1, 1, 1) and metrics["false_alarms"]["per_mpx"] is None and metrics["pixels"] is None
    assert "not searched whole" in summarise(load_dataset(review))
    assert scores(reviewed_scene(tmp_path, [NEW], searched=True))[0] == (1, 1, 2)
    counts, metrics = scores(reviewed_scene(tmp_path, [NEW], searched=True, marks=MARKS[:2]))
    assert counts == (1, 0, 3) and metrics["false_alarms"]["per_mpx"] == 50


def test_a_search_does_not_cover_what_was_masked(tmp_path):
    east = {"columns": 30, "rows": 2, "cells": "22.8m30."}
    assert scores(reviewed_scene(tmp_path, [NEW], searched=True, unexamined=east))[0] == (1, 1, 1)


def test_a_review_that_a_gis_saved_again_teaches_no_rejection_as_a_ship(tmp_path):
    review = reviewed_scene(tmp_path, searched=True)
    features = json.loads(review.read_text().replace("rejected", "Rejected"))["features"]
    review.write_text(json.dumps({"type": "FeatureCollection", "features": features}, indent=2), encoding="utf-8-sig")
    (sample,) = load_dataset(tmp_path).train
    assert (len(sample.labels), len(sample.review.rejected), sample.is_searched) == (2, 1, False)


@pytest.mark.parametrize(
    ("cause", "damage"),
    [
        ("cut off", lambda text: text[:-40]),
        ("format 2", lambda text: text.replace('review": 1', 'review": 2')),
        ("feature 2: its review is 'maybe'", lambda text: text.replace("rejected", "maybe")),
        ("not one polygon", lambda text: text.replace("Polygon", "LineString")),
        ("folder of the reviewed scenes", lambda text: text.replace("a.tif", "b.tif")),
        ("another size", lambda text: text.replace('"width_px": 300', '"width_px": 400')),
    ],
)
def test_a_review_that_cannot_be_used_is_refused_with_the_cause(tmp_path, cause, damage):
    review = reviewed_scene(tmp_path)
    review.write_text(damage(review.read_text()))
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path)


def test_two_reviews_of_one_scene_are_an_error(tmp_path):
    reviewed_scene(tmp_path)
    write_review(tmp_path / "untouched.geojson", [(None, SHIP)])
    assert len(load_dataset(tmp_path).train) == 1
    write_review(tmp_path / "later.geojson")
    with pytest.raises(InputError, match="both review"):
        load_dataset(tmp_path)


PLATFORM = box(100, 60, 200, 140)


def next_day(tmp_path, rejected, hulls, grid=GRID, cores=True):
    marks = [("rejected", ring) for ring in (rejected if isinstance(rejected, list) else [rejected])]
    review = write_review(tmp_path / "r.geojson", marks, georef=Georef(*SIZE, crs=CRS, transform=GRID))
    return ignoring(review).detect(save(tmp_path / "b.tif", draw(*SIZE, hulls, cores), CRS, grid))


def test_a_fixed_thing_is_known_at_another_resolution_and_a_little_out_of_place(tmp_path):
    found = next_day(
        tmp_path, PLATFORM, [PLATFORM / 2 + (22, 11), hull(250, 150, 30, 8)], Affine(1, 0, 499_980, 0, -1, 6_100_010)
    )
    assert [round(ship.x_px) for ship in found] == [250] and found.scene.ignored == 1


@pytest.mark.parametrize(
    ("rejected", "hulls", "kept"),
    [
        (ROCK, [ROCK, ROCK + (0, 14)], 1),  # a vessel of the same size beside it
        (ROCK, [ROCK + (0, 12)], 1),  # and with the rock under the tide
        (ROCK, [ROCK - (0, 11), ROCK + (0, 3)], 2),  # or with both out of place, so that the vessel is the nearer
        (ROCK, [hull(150, 100, 80, 16)], 1),  # a larger one over it
        (PLATFORM, [hull(150, 100, 30, 8)], 1),  # a smaller one in its place
        (hull(150, 100, 40, 8), [hull(150, 100, 40, 8, 20)], 1),  # one that lies across it
    ],
)
def test_no_vessel_at_a_fixed_thing_is_hidden(tmp_path, rejected, hulls, kept):
    found = next_day(tmp_path, rejected, hulls)
    assert (len(found), found.scene.ignored) == (kept, len(hulls) - kept)


ROCKS = [hull(50, 50, 20, 12), hull(150, 100, 24, 10, 40), hull(240, 60, 16, 10, 100), hull(80, 150, 30, 10)]


@pytest.mark.parametrize("error_m", [(0, 6), (-9, 4), (3, -12)])
def test_the_things_show_how_far_out_of_place_a_scene_is(tmp_path, error_m):
    """The error puts a vessel of the last rock's very shape on that rock's place, and it is not taken for it."""
    vessel, grid = ROCKS[-1] - np.multiply(error_m, 2), GRID * Affine.translation(*np.multiply(error_m, 2))
    for rocks in (ROCKS, ROCKS[:-1]):
        found = next_day(tmp_path, ROCKS, [*rocks, vessel], grid)
        assert found.scene.ignored == len(rocks)
        assert (found[0].x_px, found[0].y_px) == pytest.approx(vessel.mean(axis=0), abs=3)


def test_too_few_things_or_a_row_that_fits_in_two_ways_give_no_shift(tmp_path):
    assert len(next_day(tmp_path, ROCKS[:2], [rock + (0, 16) for rock in ROCKS[:2]])) == 2
    piers = [hull(150, 20 + 26 * row, 30, 8) for row in range(6)]
    row = [*piers, *(pier + (0, 13) for pier in piers)]  # with a boat beside each
    assert len(next_day(tmp_path, piers, row, GRID * Affine.translation(0, -11))) == 12


def test_a_spike_too_thin_for_a_vessel_does_not_keep_a_thing_reported(tmp_path):
    georef = Georef(*SIZE, crs=CRS, transform=GRID * Affine.scale(0.2))
    spiked = np.concatenate([PLATFORM[:3], box(150, 140, 156, 160)[[1, 2, 3, 0]], PLATFORM[3:]])  # 0.6 m by 2 m
    review = write_review(tmp_path / "r.geojson", [("rejected", PLATFORM)], georef=georef)
    scene = made_detection(size=SIZE).scene
    assert not FixedThings(review).without([Hull(spiked, 1, ())], scene, georef)


def test_a_boat_that_is_outlined_together_with_a_platform_keeps_it_reported(tmp_path):
    rng = np.random.default_rng(0)
    assert not len(next_day(tmp_path, PLATFORM, [PLATFORM]))
    for _ in range(8):
        left, length, beam = rng.integers((100, 10, 4), (170, 30, 9))
        joined = np.concatenate([PLATFORM[:3], box(left, 140, left + length, 140 + beam)[[1, 2, 3, 0]], PLATFORM[3:]])
        assert len(next_day(tmp_path, PLATFORM, [joined]))


def test_a_rejection_in_pixels_holds_only_for_its_own_image(tmp_path):
    detector = ignoring(reviewed_scene(tmp_path))
    other = save(tmp_path / "b.tif", draw(*SIZE, [ROCK]))
    assert [found.scene.ignored for found in detector.detect_many([tmp_path / "a.tif", other])] == [1, 0]


def test_ignore_refuses_a_file_that_would_ignore_nothing(cli, tmp_path):
    reviewed_scene(tmp_path, marks=MARKS[:1])
    for name, cause in (("review.geojson", "rejects nothing"), ("none.geojson", "No such file"), ("a.tif", "--ignore")):
        done = cli("detect", tmp_path / "a.tif", "-o", tmp_path / "out.geojson", "--ignore", tmp_path / name)
        assert done.status == 1 and cause in done.err
