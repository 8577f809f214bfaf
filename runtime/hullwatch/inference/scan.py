"""A scene's way to its hulls: read by tiles, examined in threads, stitched, and merged across the pyramid."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hullwatch.bundle import Bundle
from hullwatch.errors import HullwatchError, InferenceError
from hullwatch.geometry import Georeference
from hullwatch.inference.grid import Tile
from hullwatch.inference.job import Level, SceneJob, TileRead, open_job
from hullwatch.inference.pipeline import overlapped
from hullwatch.inference.pyramid import long_enough, merge_levels
from hullwatch.inference.screening import Examined, Follower
from hullwatch.inference.tile import Model, examine
from hullwatch.options import Options
from hullwatch.results import Failure, SceneRecord
from hullwatch.scenes.camera import CameraGeoref
from hullwatch.scenes.in_memory import InMemory
from hullwatch.scenes.inputs import Input
from hullwatch.scenes.resampling import SMALLEST_SHIP_PX
from hullwatch.scenes.times import utc_text
from hullwatch.scenes.video import thumbnail_of
from hullwatch.ships.hulls import Hull, moved, ship_sized
from hullwatch.ships.stitch import Stitcher, TileHulls

if TYPE_CHECKING:
    from hullwatch.scenes.area import Area

Progress = Callable[[float], None]
COVERAGE = ("examined", "nodata", "masked", "screened")


@dataclass(frozen=True, eq=False)
class RawDetection:
    """A scene's hulls in its own pixels, before they are located and measured. Getting this far needs no GEOS."""

    hulls: list[Hull]
    scene: SceneRecord
    georef: Georeference | None
    path: Path | None
    image: InMemory | None = None
    thumbnail: np.ndarray | None = None


class _Batch(NamedTuple):
    """Tiles of one level, for one call of the network."""

    job: SceneJob
    level: Level
    reads: list[TileRead]


class _Task(NamedTuple):
    input: Input
    batch: _Batch | HullwatchError  # or what ended the reading of the scene


def scan(
    inputs: Iterable[Input], model: Model, options: Options, area: Area | None, progress: Progress | None = None
) -> Generator[RawDetection | Failure, None, None]:
    """Each input's result, in order. The next is read while the last is examined, so chips keep every stream busy."""
    open_scenes: dict[Input, ExitStack] = {}

    def read(input: Input) -> Iterator[_Task]:
        open_scenes[input] = ExitStack()
        try:
            with model.stopwatch.stage("read"):
                job = open_job(input, model.bundle, options, area, open_scenes[input])
            batches = _batches(job, model)
            while input in open_scenes and (batch := next(batches, None)):
                yield _Task(input, batch)
        except HullwatchError as error:
            yield _Task(input, error)

    def work(task: _Task) -> tuple[_Batch, dict[Tile, Examined]]:
        if isinstance(batch := task.batch, HullwatchError):
            raise batch
        level, tiles = batch.level, [read.pixels for read in batch.reads if read.pixels]
        return batch, examine(model.for_level(level.reduction), tiles, level.scene.window)

    tasks = overlapped(work, itertools.chain.from_iterable(map(read, inputs)), model.backend.streams + 1)
    try:
        for input, own in itertools.groupby(tasks, key=lambda pair: pair[0].input):
            result: RawDetection | Failure
            try:
                result = _gather(input, (future.result() for _, future in own), model, options, progress)
            except HullwatchError as error:
                cause = InferenceError(f"{input.name}: {error}") if isinstance(error, InferenceError) else error
                result = Failure(input.name, str(cause), cause)
            open_scenes.pop(input).close()
            if progress:
                progress(input.progress(1))
            yield result
    finally:
        tasks.close()
        for opened in open_scenes.values():
            opened.close()


def _batches(job: SceneJob, model: Model) -> Iterator[_Batch]:
    for level, coarser in zip(job.levels, [*job.overviews, None], strict=True):
        tiles = iter(level.grid)
        while batch := list(itertools.islice(tiles, model.backend.batch)):
            with model.stopwatch.stage("read"):
                reads = list(map(level.read, batch))
                for read in reads:
                    if coarser and read.pixels:
                        coarser.add(read.pixels)
            yield _Batch(job, level, reads)


def _gather(
    input: Input,
    examined: Iterator[tuple[_Batch, dict[Tile, Examined]]],
    model: Model,
    options: Options,
    progress: Progress | None,
) -> RawDetection:
    """Stitch a scene's tiles as they come, follow any hull into what was screened out, and sum up."""
    first = next(examined)
    job, finest = first[0].job, first[0].job.levels[0]
    followers = {level: Follower(level.grid, model.thresholds) for level in job.levels}
    coverage, wanted_px = Counter[str](), {}
    tiles, done = sum(len(level.grid) for level in job.levels), 0
    for (_, level, reads), found in itertools.chain([first], examined):
        with model.stopwatch.stage("stitch"):
            for tile, _, nodata_px, masked_px in reads:
                followers[level].add(tile, found.get(tile) or Examined(TileHulls()))
                if level is finest:
                    coverage.update(nodata=nodata_px, masked=masked_px)
                    wanted_px[tile] = tile.kept.area - nodata_px - masked_px
        done += len(reads)
        if progress:
            progress(input.progress(done / tiles))
    for level, follower in followers.items():
        follower.finish(functools.partial(_examine_whole, model, level))
    stitchers = {level: follower.stitcher for level, follower in followers.items()}
    held = followers[finest].held.items()
    coverage["screened"] = sum(round(wanted_px[tile] * part.skipped_fraction) for tile, part in held)
    coverage["examined"] = finest.scene.window.area - coverage.total()
    hulls, oversize = _ships_among(job, stitchers, model.bundle)
    assert finest.gaps is not None
    coverage, gaps, to_gaps = job.resampled.coverage(coverage, finest.gaps, job.scene.window)
    fractions = {name: coverage[name] / coverage.total() for name in COVERAGE}
    unexamined = gaps.describe(job.scene.window, to_gaps, job.cloud.mask, oversize)
    counts = {"ships": len(hulls), "oversize": len(oversize), "unexamined": unexamined}
    record = _record(input, job, model, options, **counts, **fractions)
    is_frame = input.video_frame is not None
    thumbnail = thumbnail_of(input.content) if is_frame and isinstance(input.content, np.ndarray) else None
    return RawDetection(hulls, record, job.scene.georef, input.path, input.image, thumbnail)


def _examine_whole(model: Model, level: Level, tile: Tile) -> Examined:
    pixels = level.read(tile).pixels
    assert pixels is not None
    unscreened = dataclasses.replace(model.for_level(level.reduction), screen=None)
    return examine(unscreened, [pixels], level.scene.window)[tile]


def _ships_among(
    job: SceneJob, stitchers: dict[Level, Stitcher], bundle: Bundle
) -> tuple[list[Hull], list[np.ndarray]]:
    """The hulls that are wanted and could be ships, in the scene's own pixels, and the areas that were too large."""
    scene, levels, oversize = job.scene, [], []
    limits = dataclasses.replace(bundle.limits, min_length_m=bundle.limits.min_length_m / job.resampled.slack)
    for level, stitcher in stitchers.items():
        hulls = stitcher.hulls
        if level.reduction > 1:
            hulls = moved(long_enough(hulls, bundle.pyramid), level.to_finest)
        if level.region is not None:
            hulls = [hull for hull in hulls if level.region.touches(hull.outline)]
        if job.zoom != 1:
            hulls = moved(hulls, lambda xy: xy / job.zoom)
        fitting, too_large = ship_sized(hulls, limits, job.gsd_m, scene.window.area)
        levels.append(fitting)
        oversize.append([*(window.corners / job.zoom for window in stitcher.oversize), *(h.outline for h in too_large)])
    hulls = [hull for hull in merge_levels(levels, bundle.pyramid) if hull.score >= bundle.thresholds.score]
    unsquared, size = job.resampled.unsquared, (scene.width, scene.height)
    hulls = moved(hulls, lambda xy: unsquared(xy).clip(0, size))
    return hulls, list(map(unsquared, oversize[0]))  # what a coarser level leaves out hides no ship


def _record(input: Input, job: SceneJob, model: Model, options: Options, **counts: Any) -> SceneRecord:
    scene, gsd_m = job.scene, job.gsd_m
    time, assumed = options.time or scene.time, list(scene.assumed)
    if options.gsd is not None and scene.georef is not None:
        assumed.append("the resolution is that of the scene's georeferencing, not --gsd")
    if (oblong := np.linalg.cond(job.resampled.squaring[:, :2])) > 1:
        assumed.append(f"its ground pixels are {oblong:.2f} times as long as wide, and were made square for the model")
    coarsest = max(math.sqrt(oblong), 1 / job.zoom)  # the longer side of its own pixel, or the side of the model's
    return SceneRecord(
        source=input.name,
        time=None if time is None else utc_text(time + timedelta(seconds=input.video_s or 0)),
        time_error_s=0.0 if options.time else scene.time_error_s,
        frame="pixel" if scene.georef is None else "wgs84",
        width_px=scene.width,
        height_px=scene.height,
        gsd_m=None if gsd_m is None else float(f"{gsd_m:.6g}"),
        zoom=job.zoom,
        smallest_ship_m=None if gsd_m is None else round(SMALLEST_SHIP_PX * gsd_m * coarsest, 2),
        assumed=tuple(assumed),
        model=model.record,
        video_frame=input.video_frame,
        video_s=input.video_s,
        cloud=None if job.cloud.fraction is None else round(job.cloud.fraction, 4),
        part=input.part,
        camera=scene.georef.record() if isinstance(scene.georef, CameraGeoref) else None,
        **counts,
    )
