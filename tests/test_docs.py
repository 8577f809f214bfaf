"""The examples in the README and the docs work, and so do the names that the first release's docs showed.

The examples are found by reading the pages. One that reads a file needs that file in `example_files`.
"""

import argparse
import json
import pkgutil
import re
import runpy
import shlex
import shutil
import sys
from datetime import UTC, datetime
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import shapely
import tomllib
from markdown_it import MarkdownIt
from pyogrio.raw import write as write_vectors
from typer.core import TyperCommand

import hullwatch
from hullwatch.options import Options
from hullwatch.station.config import LiveConfig
from hullwatch.station.live.address import Stream
from hullwatch.station.live.view import Viewer
from hullwatch_train.models import find_preset
from hullwatch_train.recipe import load_recipe, parse_settings
from made_ais import encoded, tagged
from released.layout import STORED

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SHELLS = ("", "sh", "bash", "shell", "console")
QUICK_COMMANDS = ("demo", "detect", "watch", "eval", "verify", "doctor")
# An example with such a word is parsed but not run.
NOT_RUNNABLE = re.compile(
    r"""--(ray|udp|send|live|engine|config)\b.* | .*://.* | (.*=)?[/~].*  # the network, a GPU, or the machine's files
    | [A-Z]+(\.\.\.)?  # a placeholder""",
    re.VERBOSE,
)
RELEASED_NAMES = (
    "hullwatch.Detector",
    "hullwatch.Failure",
    "hullwatch.HullwatchError",
    "hullwatch.Ship",
    "hullwatch.ais.AisLog",
    "hullwatch.bundle.load_bundle",
    "hullwatch.engines.build.build_engine",
    "hullwatch.evaluation.scoring.Report",
    "hullwatch.evaluation.scoring.score_image",
    "hullwatch.labels.load_dataset",
    "hullwatch.labels.summarise",
    "hullwatch.outputs.open_output",
    "hullwatch.outputs.writer.Writer",
    "hullwatch.report.index.render_index",
    "hullwatch.scenes.IMAGE_SUFFIXES",
    "hullwatch_bench.models.main",
    "hullwatch_export.export.export",
    "hullwatch_export.lint.lint",
    "hullwatch_train.models.build_model",
)


def blocks(*languages):
    """The place and text of each code block in these languages. An indented block has none."""
    for page in PAGES:
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if token.type in ("fence", "code_block") and token.info.strip() in languages:
                yield f"{page.name}:{token.map[0] + 1}", token.content


def calls(script):
    """Each call of hullwatch in a shell script, as its module and its arguments."""
    for line in script.replace("\\\n", " ").splitlines():
        if "hullwatch" not in line:
            continue
        line = re.sub(r"(?<= )\[([^]]*)]", r"\1", line.removeprefix("$ "))  # a synopsis, with all that is optional
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in groupby(lexer, lambda word: word[:1] in tuple("();<>|&")):
            words = ["1" if word == "N" else word for word in group]
            while words and re.match(r"\w+=|sudo$", words[0]):
                del words[0]
            if "-m" in words[:-1] and words[words.index("-m") + 1].startswith("hullwatch"):
                module, *arguments = words[words.index("-m") + 1 :]
                yield module, arguments
            elif words and Path(words[0]).name == "hullwatch":
                yield "hullwatch", words[1:]


def command_of(arguments):
    return next((word for word in arguments if not word.startswith("-")), None)


def dotted_names():
    """The names in the pages' running text, less those of entry point groups."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    return set(re.findall(r"`(hullwatch(?:_\w+)?(?:\.\w+)+)[`(]", text)) - {*groups, "hullwatch.service"}


def examples(*languages):
    return [pytest.param(text, id=place) for place, text in blocks(*languages)]


CALLS = {(module, *arguments): place for place, script in blocks(*SHELLS) for module, arguments in calls(script)}
COMMANDS = [pytest.param(call[1:], id=f"{place} {call[1]}") for call, place in CALLS.items() if call[0] == "hullwatch"]
MODULES = [pytest.param(call, id=place) for call, place in CALLS.items() if call[0] != "hullwatch"]
RUNNABLE = [
    case
    for case in COMMANDS
    if command_of(*case.values) in QUICK_COMMANDS and not any(map(NOT_RUNNABLE.fullmatch, *case.values))
]


def write_bands(scene, pattern):
    with rasterio.open(scene) as source:
        grid = {key: source.profile[key] for key in ("width", "height", "crs", "transform", "dtype")}
        for band, name in enumerate(("B04", "B03", "B02"), 1):
            (path := Path(pattern.format(name))).parent.mkdir(parents=True, exist_ok=True)
            with rasterio.open(path, "w", count=1, **grid) as target:
                target.write(source.read(band), 1)


def write_labelled(root):
    """The stored chips as a YOLO folder, with their boats as ships, ferries and tugs in turn."""
    for number, image in enumerate(sorted((STORED / "chips/images").iterdir())[:4]):
        split = "val" if number % 2 else "train"
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, root / "images" / split)
        lines = (STORED / f"chips/labels/{image.stem}.txt").read_text().splitlines()
        (root / f"labels/{split}/{image.stem}.txt").write_text(
            "".join(f"{row % 3}{line[1:]}\n" for row, line in enumerate(lines))
        )
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [ship, ferry, tug]\n")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """A folder with each file that an example reads. Every image is of a drawn harbour."""
    root, scene = tmp_path_factory.mktemp("examples"), STORED / "scenes/a.tif"
    copies = {
        scene: ("scene.tif", "harbour.tif", "inbox/a.tif", "scenes/a.tif", "hullwatch-demo/demo-harbour.tif"),
        STORED / "scenes/photo.jpg": ("photo.jpg",),
        STORED / "ais.csv": ("ais.csv",),
        STORED / "run": ("runs/mine",),
        STORED / "bundle": ("bundles/mine",),
    }
    for source, names in copies.items():
        for name in names:
            (root / name).parent.mkdir(exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, root / name)
    for name in ("my-ships", "my-harbours"):
        write_labelled(root / name)

    write_bands(scene, f"{root}/scene/{{}}.tif")
    product = "S2B_MSIL2A_20240305T123015_N0510_R009_T31TEL_20240305T150000.SAFE"
    write_bands(scene, f"{root}/{product}/GRANULE/L2A_T31TEL/IMG_DATA/R10m/T31TEL_20240305T123015_{{}}_10m.jp2")
    frame = cv2.imread(str(root / "photo.jpg"))
    video = cv2.VideoWriter(str(root / "flight.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 2, frame.shape[1::-1])
    for _ in range(2):
        video.write(frame)
    video.release()
    (root / "flight-log.csv").write_text("video_s,lat,lon,height,gimbal_yaw,gimbal_pitch\n0,55,3,90,20,-60\n")

    imaged_s = int(datetime(2024, 6, 1, 10, 30, tzinfo=UTC).timestamp())
    (report,) = encoded(type=1, mmsi=200_000_001, lon=3.00044, lat=55.0467, speed=0)
    for name in ("receiver.nmea", "today.nmea", "ais.nmea"):
        (root / name).write_text(tagged(f"c:{imaged_s}", report) + "\n")
    shutil.make_archive(root / "aisdk-2024-05-06", "zip", root, "ais.csv")
    land = shapely.to_wkb([shapely.box(2.9, 55, 3, 55.1)])
    write_vectors(root / "coast.gpkg", land, [], [], geometry_type="Polygon", crs="EPSG:4326")
    rock = {"review": "rejected", "frame": "wgs84", "source": "a.tif"}
    outline = shapely.box(3.0001, 55.0466, 3.0002, 55.0467).__geo_interface__
    for name in ("review.geojson", "scenes/review.geojson"):
        (root / name).write_text(json.dumps({"features": [{"properties": rock, "geometry": outline}]}))
    return root


@pytest.fixture
def among_example_files(example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "examples"))


@pytest.fixture
def parse(cli, monkeypatch):
    """Put arguments through the real command as far as its work would start, and return its parameters."""
    parameters = {}
    monkeypatch.setattr(TyperCommand, "invoke", lambda command, context: parameters.update(context.params))

    def run(*arguments):
        done = cli(*arguments)
        assert done.status == 0, done.err
        return parameters

    return run


def test_calls_are_found_however_a_script_spells_them():
    script = """
        pip install 'hullwatch[jetson]' && .venv/bin/hullwatch demo; systemctl enable hullwatch  # hullwatch no
        HULLWATCH_THREADS=1 hullwatch verify [BUNDLE] [--images N] --json > out.json
        torchrun --nproc-per-node 4 -m hullwatch train a \\
            --set 'b=[1, 2]'
    """
    assert [arguments for _, arguments in calls(script)] == [
        ["demo"],
        ["verify", "BUNDLE", "--images", "1", "--json"],
        ["train", "a", "--set", "b=[1, 2]"],
    ]
    assert {command_of(*case.values) for case in RUNNABLE} == set(QUICK_COMMANDS)
    assert examples("python") and dotted_names()


@pytest.mark.parametrize("arguments", COMMANDS)
def test_a_command_is_understood(parse, arguments):
    parameters = parse(*arguments)
    if command_of(arguments) == "train":
        load_recipe(parameters["recipe"] or "edge").replace(parse_settings(parameters["settings"] or ()))
        if parameters["model"] not in (None, "NAME"):
            find_preset(parameters["model"])


@pytest.mark.parametrize("arguments", RUNNABLE)
def test_a_quick_command_runs(cli, among_example_files, arguments):
    ending = ("--once", "--settle", 0) if command_of(arguments) == "watch" else ()
    done = cli(*arguments, *ending)
    assert done.status == 0, done.err
    if "-o" in arguments:
        assert Path(arguments[arguments.index("-o") + 1]).exists()


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("call", MODULES)
def test_a_module_understands_its_options(call, monkeypatch):
    def parse_and_stop(parser):
        sys.exit(parser.parse_known_args()[1] or "understood")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(TyperCommand, "invoke", lambda command, context: sys.exit("understood"))
    monkeypatch.setattr(sys, "argv", list(call))
    with pytest.raises(SystemExit, match=r"^understood$"):
        runpy.run_module(call[0], run_name="__main__")


@pytest.mark.parametrize("text", examples("toml"))
def test_a_station_file_or_recipe_is_understood(parse, tmp_path, text):
    (file := tmp_path / "example.toml").write_text(text)
    if "inbox" in tomllib.loads(text):
        parse("watch", "--config", file)
    elif "fov_deg" in tomllib.loads(text):
        assert Viewer(Options(telemetry=file), LiveConfig(Stream("unused", ""))).fixed
    else:
        load_recipe(str(file))


@pytest.mark.parametrize("code", examples("python", "py"))
def test_a_python_example_runs(among_example_files, code):
    if "build_engine" in code and find_spec("tensorrt_rtx") is None:
        pytest.skip("tensorrt-rtx is not installed")
    # What an example may take as given, because the text around it says so.
    given = {"my_polygons_and_scores": lambda image: ([np.array([[9.0, 9], [40, 9], [40, 20], [9, 20]])], [0.9])}
    if "(detection)" in code:
        with hullwatch.Detector() as detector:
            given["detection"] = detector.detect("harbour.tif")
    exec(compile(code, "example", "exec"), {"__name__": "__main__", **given})


@pytest.mark.parametrize("name", sorted({*RELEASED_NAMES, *dotted_names()}))
def test_a_documented_name_resolves(name):
    pkgutil.resolve_name(name)


def test_the_detector_takes_each_keyword_that_the_released_docs_list(among_example_files):
    keywords = {"model": "bundles/mine", "backend": "onnxruntime", "precision": "fp32", "engine": None, "tile": 256}
    keywords |= {"threshold": 0.5, "aoi": None, "land": "coast.gpkg", "ais": "ais.csv", "screen": False}
    with hullwatch.Detector(**keywords) as detector:
        detection = detector.detect("photo.jpg", bands=(1, 2, 3), gsd=0.3, time=datetime(2024, 6, 1, tzinfo=UTC))
    assert len(detection) == 7 and detection.scene.examined == 1
    for ship in detection:
        assert ship.length_m == pytest.approx(0.3 * ship.length_px, abs=0.01)
        assert ship.time == "2024-06-01T00:00:00Z" and ship.outline.shape == ship.outline_px.shape
