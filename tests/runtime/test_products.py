"""Products as they are delivered: one scene, each ship once, at the right time, for every command."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import made_products as made
from hullwatch import Failure
from hullwatch.errors import InputError, OutputError
from hullwatch.labels import load_dataset
from hullwatch.options import Reading
from hullwatch.scenes import archives, find_scenes, image_size, open_scene, opening
from hullwatch.scenes.find import is_part_of_another, with_parts
from hullwatch.scenes.georef import Georef
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.products import is_incomplete
from hullwatch.scenes.times import utc_text
from hullwatch.station import names
from made_products import DELIVERIES, TIME, packed, put
from replay import draw, hull, replaying
from storage_forms import write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

# The second lies across the corner where four tiles meet.
CENTRES = [(40, 20), (120, 72), (160, 104)]
RGB = np.maximum(draw(120, 200, [hull(x, y, 48, 16) for x, y in CENTRES]), 1)
RGB[..., 2] = np.random.default_rng(0).integers(30, 60, (60, 100)).repeat(2, 0).repeat(2, 1)


@pytest.fixture(scope="module")
def deliveries(tmp_path_factory):
    return {kind: make(tmp_path_factory.mktemp("in"), RGB) for kind, make in DELIVERIES.items()}


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def whole(path, **reading):
    with open_scene(path, Reading(**reading)) as scene:
        return scene.read(scene.window).rgb


def check(found):
    assert np.array([(ship.x_px, ship.y_px) for ship in found]) == pytest.approx(np.array(CENTRES), abs=1)
    assert (found[0].lon, found[0].lat) == pytest.approx((3.000576, 51.451002), abs=2e-5)
    assert (found.scene.time, found.scene.cloud) == (utc_text(TIME), made.CLOUD)
    assert found.scene.time_error_s < 20 and found.scene.doubts() == ["25% of it is under cloud, which may hide ships"]


@pytest.mark.parametrize("kind", DELIVERIES)
def test_a_delivery_is_one_scene_with_its_own_time_bands_and_cloud(kind, deliveries):
    folder, lead = deliveries[kind]
    assert find_scenes([folder]) == [lead]
    check(replaying().detect(lead))
    with open_scene(folder) as scene:
        difference = np.abs(scene.read(scene.window).rgb.astype(int) - RGB)
        assert np.percentile(difference, 90) <= 6 if "bundle" in kind else not difference.any()
    assert image_size(lead) == RGB.shape[:2]
    assert not is_incomplete(lead)


@pytest.mark.parametrize("kind", DELIVERIES)
def test_a_shell_pattern_over_a_delivery_gives_one_scene(kind, deliveries, monkeypatch):
    folder, lead = deliveries[kind]
    monkeypatch.chdir(folder)
    assert find_scenes(list(Path().iterdir())) == [lead.relative_to(folder)]


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("sentinel-2", "manifest.safe"),
        ("sentinel-2", "*_PVI.jp2"),
        ("sentinel-2", "*_B08_10m.jp2"),
        ("landsat-9", "*_MTL.txt"),
        ("landsat-9", "*_QA_PIXEL.TIF"),
        ("planet", "*_udm.tif"),
        ("planet", "*_Visual.tif"),
        ("maxar", "*.TIL"),
        ("pleiades", "VOL_PHR.XML"),
    ],
)
def test_any_file_of_a_delivery_names_it(kind, pattern, deliveries):
    (path,) = find_scenes(list(deliveries[kind].folder.rglob(pattern)))
    check(replaying().detect(path))


@pytest.mark.parametrize("kind", ["maxar", "pleiades", "pleiades-placed-by-dimap"])
def test_one_tile_is_read_alone_with_the_products_time_and_bands(kind, deliveries):
    (tile,) = find_scenes(list(deliveries[kind].folder.rglob("*R2C2*")))
    with open_scene(tile) as scene, open_scene(deliveries[kind].lead) as mosaic:
        assert np.array_equal(scene.read(scene.window).rgb, RGB[72:, 120:]) and scene.time == TIME
        assert scene.georef.lonlat([[0, 0]]) == pytest.approx(mosaic.georef.lonlat([[120, 72]]), abs=1e-9)


def test_one_band_is_read_alone_when_asked(deliveries):
    (green,) = deliveries["landsat-9"].folder.glob("*_B3.TIF")
    with open_scene(green, Reading(bands=(1,), range=(0, 2040))) as scene:
        assert np.array_equal(scene.read(scene.window).rgb[..., 0], RGB[..., 1]) and scene.time == TIME


@pytest.mark.parametrize("kind", DELIVERIES)
def test_the_station_takes_the_lead_alone_and_watches_all_that_it_needs(kind, deliveries):
    folder, lead = deliveries[kind]
    files = {path.relative_to(folder).as_posix(): path for path in files_in(folder)}
    assert [path for name, path in files.items() if names.is_scene(name) and not is_part_of_another(path)] == [lead]
    assert all(names.is_image(name) or names.is_packed_or_delivered(name) for name in files)
    needed = with_parts([lead])
    assert len({names.family(name) for name, path in files.items() if path in needed}) == 1 < len(needed)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("sentinel-2", "a.zip"), ("landsat-9", "a.tar"), ("landsat-7", "a.tar.gz"), ("planet", "a.zip")]
    + [("maxar-bundle", "a.zip"), ("neo-bundle", "a.tar")],
)
def test_an_archive_is_read_as_it_is_and_leaves_nothing_behind(kind, name, deliveries, tmp_path, monkeypatch):
    archive = packed(deliveries[kind].folder, tmp_path / name)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / ".scratch"))
    scratch.mkdir()
    assert find_scenes([tmp_path]) == [archive] and names.is_scene(name)
    check(found := replaying().detect(archive))
    with reopen(found) as scene:
        assert np.array_equal(scene.read(scene.window).rgb, whole(deliveries[kind].lead))
        assert not [path for path in files_in(scratch) if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    assert found.scene.source == name and not list(scratch.iterdir())


def test_an_archive_that_lies_beside_its_unpacked_self_or_holds_no_image_is_left_out(deliveries, tmp_path):
    shutil.copytree(deliveries["planet"].folder, tmp_path / "order")
    order = packed(tmp_path / "order", tmp_path / "order.zip")
    notes = packed(put(tmp_path / ".notes/a.txt", "calm").parent, tmp_path / "notes.zip")
    (lead,) = find_scenes([tmp_path])
    assert lead.suffix == ".tif"
    with pytest.raises(InputError, match=r"notes\.zip: the archive holds no image"):
        open_scene(notes)
    lead.write_bytes(lead.read_bytes()[:1000])  # as a full disk leaves it
    assert order in find_scenes([tmp_path])


def test_an_archive_is_not_taken_for_other_images_of_the_same_name(tmp_path):
    archive = packed(put(tmp_path / ".a/scene.tif", RGB).parent, tmp_path / "monday.zip")
    other = put(tmp_path / "scene.tif", RGB[::-1])
    assert find_scenes([tmp_path]) == [archive, other]


def test_plain_images_in_an_archive_are_scenes_as_they_are_in_a_folder(tmp_path, monkeypatch):
    put(tmp_path / "in/a.tif", RGB)
    put(tmp_path / "in/b.png", RGB[:, :70])
    for band, plane in zip(("B04", "B03", "B02", "B08", "B11", "SCL"), made.counts(RGB) * 2, strict=False):
        put(tmp_path / f"in/c_{band}.tif", plane)
    put(tmp_path / "in/d.mp4", "a video")
    archive = packed(tmp_path / "in", tmp_path / "x.zip")
    *found, video = replaying().detect_many([archive])
    assert [(one.scene.part, len(one)) for one in found] == [("a.tif", 3), ("b.png", 1), ("c_B04.tif", 3)]
    assert found[0].scene.frame == "wgs84" and "d.mp4 cannot be read inside an archive" in video.error
    monkeypatch.setattr(opening, "MAX_SCENES", 3)
    assert "the limit is 3" in next(replaying().detect_many([archive])).error


def test_packed_pictures_that_are_named_as_bands_are_not_lost(tmp_path):
    for berth in ("B02", "B03", "B04"):
        put(tmp_path / f"in/{berth}.tif", RGB)
    with pytest.raises(InputError, match="colour pictures; unpack it first"):
        open_scene(packed(tmp_path / "in", tmp_path / "a.zip"))


def test_a_gzipped_image_is_not_called_damaged(tmp_path):
    (tmp_path / "a.tif.gz").write_bytes(gzip.compress(put(tmp_path / "a.tif", RGB).read_bytes()))
    with pytest.raises(InputError, match="compressed with gzip"):
        open_scene(tmp_path / "a.tif.gz")


def test_what_a_killed_process_unpacked_is_removed_and_what_is_in_use_is_not(tmp_path, monkeypatch):
    archive = packed(put(tmp_path / "in/a.tif", RGB).parent, tmp_path / "a.zip")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    script = (
        "import os, pathlib, sys; from hullwatch.scenes.archives import unpacked\n"
        "with unpacked(pathlib.Path(sys.argv[1]), None): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, archive], env=os.environ | {"TMPDIR": str(scratch)}, check=True)
    (left,) = scratch.iterdir()
    with open_scene(archive), open_scene(archive):
        assert not left.exists() and len(list(scratch.rglob("a.tif"))) == 2
    assert not list(scratch.iterdir())


def test_each_product_in_an_archive_is_a_scene(tmp_path):
    made.planet(tmp_path / "order/files", RGB)
    made.landsat(tmp_path / "order/files", RGB[:, ::-1])
    archive = packed(tmp_path / "order", tmp_path / "order.zip")
    planet, landsat = replaying().detect_many([archive])
    check(planet)
    assert landsat.scene.source.startswith("order.zip#files/LC09") and len(landsat) == 3
    with reopen(landsat) as scene:
        assert np.array_equal(scene.read(scene.window).rgb, RGB[:, ::-1])
    with pytest.raises(InputError, match="holds 2 scenes; detect_many"):
        replaying().detect(archive)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_cut_off_archive_is_a_failure_and_is_not_passed_over(name, deliveries, tmp_path):
    archive = packed(deliveries["landsat-9"].folder, tmp_path / name)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2 + 100])
    (found,) = replaying().detect_many(find_scenes([tmp_path]))
    assert isinstance(found, Failure) and f"{name}: the archive is cut off" in found.error


def test_an_archive_is_bounded_and_writes_only_inside_its_folder(deliveries, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for start in ("../", "/"):
            archive.writestr(f"{start}{made.PLANET}_3B_Visual.tif", "x")
    assert not archives.scenes_in(tmp_path / "a.zip")
    for limit, value in (("MAX_MEMBERS", 5), ("MAX_BYTES", 1000)):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="holds more than"):
            patch.setattr(archives, limit, value)
            open_scene(packed(deliveries["landsat-9"].folder, tmp_path / f"{limit}.zip"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 0))
    with pytest.raises(OutputError, match="TMPDIR"):
        open_scene(tmp_path / "MAX_BYTES.zip")


@pytest.mark.parametrize(
    ("kind", "pattern", "ships"),
    [("maxar", "*R1C1*", 2), ("pleiades", "*R1C1*", 2), ("sentinel-2", "MTD_TL.xml", 3), ("landsat-9", "*MTL.txt", 3)],
)
def test_a_delivery_that_lacks_a_file_is_waited_for_and_then_says_so(kind, pattern, ships, tmp_path):
    folder, lead = DELIVERIES[kind](tmp_path, RGB)
    next(folder.rglob(pattern)).unlink()
    found = replaying().detect(lead)
    assert is_incomplete(lead) and len(found) == ships and "came without" in found.scene.doubts()[0]
    assert found.scene.nodata == pytest.approx(0.36 * (ships == 2))
    assert found[-1].x_px == pytest.approx(160, abs=1)
    assert kind != "sentinel-2" or found.scene.time_error_s > 667


@pytest.mark.parametrize(
    ("kind", "pattern"), [("sentinel-2", "MTD_TL.xml"), ("pleiades", "DIM_*"), ("planet", "*.xml")]
)
def test_cut_off_metadata_is_refused(kind, pattern, tmp_path):
    path = next(DELIVERIES[kind](tmp_path, RGB).folder.rglob(pattern))
    path.write_text(path.read_text()[:60])
    with pytest.raises(InputError, match=f"{path.name}: the product's metadata is cut off"):
        open_scene(tmp_path)


@pytest.mark.parametrize("href", ["../a.TIF", "/a.TIF", "GTIFF_DIR:1:a.TIF"])
def test_a_dimap_file_reads_only_the_images_beside_it(href, tmp_path):
    lead = made.pleiades(tmp_path, RGB).lead
    lead.write_text(lead.read_text().replace('href="IMG_', f'href="{href}" was="', 1))
    with pytest.raises(InputError, match="only files beside it"):
        open_scene(lead)


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_metadata_is_read_with_any_line_ending(ending, tmp_path):
    lead = made.landsat(tmp_path, RGB).lead
    mtl = next(tmp_path.glob("*MTL.txt"))
    mtl.write_text(mtl.read_text(), newline=ending)
    with open_scene(lead) as scene:
        assert scene.time == TIME


def test_a_damaged_mask_or_infrared_band_loses_no_ship(tmp_path):
    lead = made.landsat(tmp_path, RGB).lead
    for pattern in ("*_QA_PIXEL.TIF", "*_B5.TIF"):
        next(tmp_path.glob(pattern)).write_bytes(b"II*\0 cut off")
    found = replaying().detect(lead)
    assert (len(found), found.scene.cloud) == (3, 0.24)


def test_a_whole_planet_image_is_read_and_not_a_clip_of_it(tmp_path):
    put(tmp_path / f"{made.PLANET}_3B_AnalyticMS_clip.tif", np.dstack(made.counts(RGB[:50])))
    visual = put(tmp_path / f"{made.PLANET}_3B_Visual.tif", RGB)
    assert find_scenes([tmp_path]) == [visual]


def test_each_band_is_scaled_by_the_products_own_factor(tmp_path):
    reflectance = RGB * 8.0 + np.random.default_rng(0).normal(500, 8, RGB.shape)
    red, green, blue = reflectance.transpose(2, 0, 1)
    path = put(
        tmp_path / f"{made.PLANET}_3B_AnalyticMS.tif", np.dstack([blue * 4, green * 2, red, red]).astype("uint16")
    )
    factors = "".join(f"<reflectanceCoefficient>{n}e-5</reflectanceCoefficient>" for n in (1, 2, 4, 4))
    put(tmp_path / f"{made.PLANET}_3B_AnalyticMS_metadata.xml", f"<a>{factors}</a>")
    assert np.abs(whole(path).astype(int) - whole(reflectance)).max() <= 2
    assert open_scene(path).time == TIME - timedelta(seconds=7)  # by its name


@pytest.mark.parametrize("index", [True, False])
def test_tiles_with_no_grid_are_located_by_the_products_rpcs(index, tmp_path):
    lead = made.maxar(tmp_path, RGB, placed=False, index=index).lead
    terms = {"lineNum": -np.eye(20)[2], "lineDen": np.eye(20)[0], "sampNum": np.eye(20)[1], "sampDen": np.eye(20)[0]}
    scales = {"line": (59.5, 60), "samp": (99.5, 100), "lat": (51, 6e-4), "long": (3, 15e-4), "height": (0, 500)}
    text = "".join(f"\t{name}Offset = {at};\n\t{name}Scale = {by};\n" for name, (at, by) in scales.items())
    for name, values in terms.items():
        text += f"\t{name}Coef = (\n" + ",\n".join(f"\t\t{value:+E}" for value in values) + ");\n"
    put(lead.with_suffix(".RPB"), f"BEGIN_GROUP = IMAGE\n{text}END_GROUP = IMAGE\nEND;\n")
    with open_scene(lead) as scene:
        assert np.array_equal(scene.read(scene.window).rgb, RGB)
        assert scene.georef.lonlat([[100, 60]])[0] == pytest.approx([3, 51])


@pytest.mark.parametrize(("sensor", "model"), [("PHR", "Inverse_Model"), ("PNEO", "GroundtoImage_Values")])
def test_dimap_tiles_are_located_by_rpcs_as_gdal_locates_the_first(sensor, model, tmp_path):
    planes = np.dstack(made.counts(RGB))
    files = {"_RGB": ("RGB", planes[..., :3]), "_NED": (("NIR", "RE", "DB"), planes[..., 1:])}
    lead = made.dimap_image(tmp_path, "a_1", files if sensor == "PNEO" else {"": files["_RGB"]}, placed=False)
    lead.write_text(lead.read_text().replace("Geoposition_Insert", "Geoposition_Models"))
    terms = {
        "LINE_NUM": -np.eye(20)[2],
        "SAMP_NUM": np.eye(20)[1],
        "LINE_DEN": np.eye(20)[0],
        "SAMP_DEN": np.eye(20)[0],
    }
    scales = {"LINE": (60, 60), "SAMP": (100, 100), "LAT": (51, 6e-4), "LONG": (3, 15e-4), "HEIGHT": (0, 500)}
    validity = "".join(f"<{n}_OFF>{at}</{n}_OFF><{n}_SCALE>{by}</{n}_SCALE>" for n, (at, by) in scales.items())
    listed = "".join(f"<{n}_COEFF_{i}>{v}</{n}_COEFF_{i}>" for n in terms for i, v in enumerate(terms[n], 1))
    put(
        tmp_path / "RPC_a_1.XML",
        f"<Dimap_Document><Metadata_Identification><METADATA_PROFILE>{sensor}_SENSOR</METADATA_PROFILE>"
        f"</Metadata_Identification><Rational_Function_Model><Global_RFM><{model}>{listed}</{model}>"
        f"<RFM_Validity>{validity}</RFM_Validity></Global_RFM></Rational_Function_Model></Dimap_Document>",
    )
    with rasterio.open(max(tmp_path.glob("*R1C1*"))) as first:
        expected = Georef(120, 200, rpcs=first.rpcs).lonlat([[120, 72]])
    with open_scene(lead) as scene, open_scene(max(tmp_path.glob("*R2C2*"))) as tile:
        assert scene.georef.lonlat([[120, 72]]) == pytest.approx(expected, abs=1e-7)
        assert tile.georef.lonlat([[0, 0]]) == pytest.approx(expected, abs=1e-7)


def test_tiles_of_any_name_are_joined_by_their_imd_file_and_otherwise_stay_apart(tmp_path):
    red, green, blue, nir = made.counts(RGB)
    for row, col, top, left, tile in made.quarters(np.dstack([blue, green, red, nir])):
        put(tmp_path / f"port_R{row}C{col}.tif", tile, **made.grid(1, top, left))
    assert len(find_scenes([tmp_path])) == 4
    imd = put(tmp_path / "port.IMD", 'bandId = "Multi";\nfirstLineTime = 2024-03-05T10:41:07Z;\ncloudCover = 0.25;\n')
    assert find_scenes([tmp_path]) == [imd] and len({names.family(path.name) for path in tmp_path.iterdir()}) == 1
    check(replaying().detect(imd))


def test_loose_sentinel2_bands_take_the_time_of_the_metadata_beside_them(deliveries, tmp_path):
    folder = deliveries["sentinel-2"].folder
    for band in ("B02", "B03", "B04", "TCI"):
        shutil.copy(next(folder.rglob(f"*_{band}_10m.jp2")), tmp_path / f"{band}.jp2")
    shutil.copy(next(folder.rglob("MTD_TL.xml")), tmp_path / "metadata.xml")
    put(tmp_path / "preview.jpg", RGB)
    (path,) = find_scenes([tmp_path])
    check(replaying().detect(path))


def test_ordinary_pictures_with_names_like_a_products_are_scenes(tmp_path):
    similar = ("IMG_DATA/port.tif", "IMG_0001.JPG", "20240305_104100_0001.jpg", f"{made.PLANET}_3B_Visual_0_512.tif")
    assert sorted(put(tmp_path / name, RGB) for name in similar) == sorted(find_scenes([tmp_path]))
    assert all(map(names.is_scene, similar))


def test_a_photograph_that_cannot_be_read_is_a_failure_and_is_not_passed_over(tmp_path):
    put(tmp_path / "a.png", RGB)
    put(tmp_path / "b.HEIC", "\0\0\0\x18ftypheic")
    assert [isinstance(one, Failure) for one in replaying().detect_many(find_scenes([tmp_path]))] == [False, True]


def test_each_page_of_a_tiff_is_a_scene_but_its_preview_is_not(tmp_path):
    first, second, preview = (Image.fromarray(rgb) for rgb in (RGB, RGB[:, :70], RGB[::4, ::4]))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[preview, second])
    found = list(replaying().detect_many([tmp_path / "a.tif"]))
    assert [(one.scene.source, len(one)) for one in found] == [("a.tif", 3), ("a.tif#3", 1)]
    with reopen(found[1]) as scene:
        assert np.array_equal(scene.read(scene.window).rgb, RGB[:, :70])


def test_grey_pages_of_one_size_are_each_examined(tmp_path):
    Image.new("L", (200, 120), 9).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(RGB[..., 0])])
    assert [len(one) > 0 for one in replaying().detect_many([tmp_path / "a.tif"])] == [False, True]


@pytest.mark.parametrize("kind", [*DELIVERIES, "zip"])
def test_labels_on_a_map_belong_to_the_scene_that_detection_sees(kind, deliveries, tmp_path):
    if kind == "zip":
        lead = packed(deliveries["sentinel-2"].folder, tmp_path / "a.zip")
    else:
        lead = DELIVERIES[kind](tmp_path, RGB).lead
    rings = [[*ship.outline.tolist(), ship.outline[0].tolist()] for ship in replaying().detect(lead)]
    features = [{"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}} for ring in rings]
    put(tmp_path / "ships.geojson", json.dumps({"type": "FeatureCollection", "features": features}))
    dataset = load_dataset(tmp_path)
    assert [(sample.image, len(sample.labels)) for sample in dataset.train] == [(lead, 3)] and not dataset.skipped


def test_labels_that_are_drawn_on_a_tile_stay_with_it(tmp_path):
    folder = made.maxar(tmp_path, RGB).lead.parent
    tile = next(folder.glob("*R1C1*"))
    put(tile.with_suffix(".txt"), "0 0.3333 0.2778 0.4 0.2222\n")
    samples = {sample.image: sample for sample in load_dataset(tmp_path).train}
    assert samples[tile].labels[0].points.mean(axis=0) == pytest.approx(CENTRES[0], abs=0.1)
    assert all(path.suffix == ".TIF" for path in samples)


def test_the_colour_composite_of_band_files_is_their_scene_for_labels_and_the_station(tmp_path):
    for band, plane in zip(("B04", "B03", "B02"), made.counts(RGB), strict=False):
        write_raster(tmp_path / f"{band}.tif", plane)
    assert is_part_of_another(write_raster(tmp_path / "rgb.tif", RGB))
    put(tmp_path / "rgb.txt", "0 0.2 0.1667 0.24 0.1333\n")
    assert [(s.image.name, len(s.labels)) for s in load_dataset(tmp_path).train] == [("B04.tif", 1)]
