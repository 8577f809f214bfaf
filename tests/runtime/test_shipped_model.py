"""The shipped model on real imagery."""

import json

import cv2
import numpy as np
import pytest

from hullwatch import Detector, Failure
from hullwatch.bundle import load_bundle
from hullwatch.evaluation.scoring import Report, score_image
from hullwatch.labels import Label, Sample, Shape, load_dataset
from storage_forms import FORMS, write_form


@pytest.fixture(scope="module")
def detector():
    with Detector() as opened:
        yield opened


@pytest.fixture(scope="module")
def marina(data):
    return cv2.imread(str(data / "label-formats/dota/images/P0706.png"), cv2.IMREAD_COLOR_RGB)


def agreement(found, reference, offset_px=0):
    labels = tuple(Label(ship.outline_px + offset_px, Shape.OUTLINE) for ship in reference)
    sample = Sample(None, found.scene.height_px, found.scene.width_px, labels, "")
    return Report([score_image(sample, [ship.outline_px for ship in found], [1] * len(found))], 0).summary()["f1"]


def test_the_bundle_is_small_whole_and_passes_its_gate():
    bundle = load_bundle()
    listed = {bundle.path(name) for name in [*bundle.files, *(graph.file for graph in bundle.graphs)]}
    assert set(bundle.root.iterdir()) == listed | {bundle.root / "model.json"}
    assert sum(path.stat().st_size for path in listed) < 20e6
    assert sorted(g.precision for g in bundle.segmenters if bundle.passes_gate(g)) == ["fp16", "fp32", "int8", "int8"]
    assert bundle.screens
    assert bundle.gsd_range_m[0] <= 0.5 <= bundle.gsd_range_m[1]


@pytest.mark.parametrize("level", [0, 40, 255])
def test_a_blank_scene_has_no_ships(detector, level):
    assert not detector.detect(np.full((600, 600, 3), level, np.uint8)).ships


@pytest.mark.parametrize(("folder", "least_f1"), [("harbours", 0.83), ("open-sea", 0.86), ("airbus", 0.73)])
def test_accuracy(cli, data, folder, least_f1):
    assert json.loads(cli("eval", data / folder, "--json").out)["ships"]["f1"] >= least_f1


def test_screening_finds_no_fewer_ships_on_a_sensor_that_it_has_not_seen(cli, data):
    screened, whole = (
        json.loads(cli("eval", data / "airbus", "--json", *flags).out) for flags in ([], ["--no-screen"])
    )
    assert screened["ships"]["found"] >= whole["ships"]["found"] > 70


def test_ships_hardly_depend_on_the_tile(marina):
    with Detector(tile=320) as small, Detector(tile=2048) as large:
        assert agreement(small.detect(marina), large.detect(marina)) >= 0.98


@pytest.mark.parametrize("form", FORMS)
def test_every_storage_form_gives_the_clean_files_ships(detector, marina, tmp_path, form):
    part = np.ascontiguousarray(marina[300:940, 300:940])
    path, offset_px = write_form(form, part, tmp_path)
    clean = detector.detect(part)
    assert len(clean) > 100
    assert agreement(detector.detect(path), clean, offset_px) >= 0.95


def test_every_test_raster_is_examined_or_refused_with_its_cause(detector, data):
    paths = [path for path in sorted((data / "rasters").glob("*/*")) if path.suffix in (".tif", ".vrt", ".jpg")]
    found = list(detector.detect_many(paths))
    assert all("ground resolution" in result.error for result in found if isinstance(result, Failure))
    assert "goes.tif" in {result.source for result in found if isinstance(result, Failure)}
    assert sum(not isinstance(result, Failure) for result in found) >= 6


@pytest.mark.parametrize("place", ["casablanca", "honolulu"])
def test_sentinel_2_runs_with_no_options(detector, data, place):
    (sample,) = load_dataset(data / "sentinel2" / place).train
    found = detector.detect(data / "sentinel2" / place / "B04.tif")
    assert found.scene.zoom > 1 and 30 < found.scene.smallest_ship_m < 40
    assert (found.scene.height_px, found.scene.looked_at) == (sample.height, pytest.approx(1, abs=0.02))
