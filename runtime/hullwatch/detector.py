"""`Detector`: scenes in, ships out. The commands are thin shells around it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from hullwatch.backends import Backend, BackendOptions
from hullwatch.backends.selfcheck import check_bundle, check_detection, check_recall, check_screen, self_check
from hullwatch.bundle import SCREEN, Bundle, load_bundle
from hullwatch.errors import HullwatchError, InputError
from hullwatch.inference.choose_backend import open_backend
from hullwatch.inference.grid import with_tile
from hullwatch.inference.pipeline import Stopwatch, cores_for_the_pool
from hullwatch.inference.scan import Progress, RawDetection, scan
from hullwatch.inference.tile import Model
from hullwatch.options import SCENE_OPTIONS, Options
from hullwatch.results import Detection, Failure
from hullwatch.scenes.in_memory import as_source
from hullwatch.scenes.inputs import Source, expand
from hullwatch.scenes.opening import parts_of
from hullwatch.scenes.video import is_video
from hullwatch.ships.hulls import Hull
from hullwatch.ships.measure import measure

Found = TypeVar("Found")


class Detector:
    """A loaded, self-checked model. Keep one for many scenes; close it, or use it in a `with` block.

    `model` is a shipped model's name, or the folder of a bundle or a run; None is the default model. The keywords are
    the fields of `Options`, and change those of `options`. `backend` and `screen` may also be open `Backend`s, which
    stay the caller's to close. `aoi` and `land` may also be geometries.
    Raises `HullwatchError` if the model cannot be loaded, or fails its self-check.

    >>> with Detector(threshold=0.3, land="coast.gpkg") as detector:
    ...     ships = detector.detect("harbour.tif")
    """

    def __init__(
        self, model: str | Path | Bundle | None = None, *, options: Options | None = None, **keywords: Any
    ) -> None:
        opened = {name: keywords.pop(name) for name in ("backend", "screen") if isinstance(keywords.get(name), Backend)}
        shapes = {name: keywords[name] for name in ("aoi", "land") if _is_geometry(keywords.get(name))}
        keywords |= dict.fromkeys(shapes)
        self.options = options = dataclasses.replace(options or Options(), **keywords)
        self.bundle = bundle = model if isinstance(model, Bundle) else load_bundle(model or options.model)
        self.tiling = with_tile(bundle.tiling, options.tile)
        self.threshold = bundle.thresholds.score if options.threshold is None else options.threshold
        self.stopwatch = Stopwatch()
        self.area = self._ais = self._fixed = None
        if shapes or options.aoi is not None or options.land is not None:
            from hullwatch.scenes.area import Area

            self.area = Area(shapes.get("aoi", options.aoi), shapes.get("land", options.land))
        if options.ignore is not None:
            from hullwatch.ships.ignore import FixedThings

            self._fixed = FixedThings(options.ignore)
        with self.stopwatch.stage("load"), ExitStack() as owned:
            owned.enter_context(cores_for_the_pool())
            if options.ais is not None:
                from hullwatch.ais import AisLog

                self._ais = owned.enter_context(AisLog(options.ais))
            self.backend: Backend = opened.get("backend") or self._open_backend(owned)
            self.screen: Backend | None = opened.get("screen") if opened else self._open_screen(owned)
            self._owned = owned.pop_all()
        self.model_record = {
            "name": bundle.name,
            "version": bundle.version,
            "checksum": bundle.checksum,
            "backend": self.backend.name,
            "precision": self.backend.precision,
        }

    def __str__(self) -> str:
        return f"{self.bundle.title} on {self.backend.name} ({self.backend.precision}, {self.backend.device})"

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the model, and the AIS log if there is one."""
        self._owned.close()

    def detect(self, source: Any, *, transform: Any = None, crs: Any = None, **scene_options: Any) -> Detection:
        """The ships in one scene. Raises `HullwatchError` if it cannot look.

        `source` is a path, a NumPy array, a rasterio dataset, an xarray or a PIL image. `transform`, an `Affine`, and
        `crs` place an array or an image on the map.

        The keywords hold for this call alone. `bands` are the red, green and blue bands, counted from 1. `gsd` is
        metres a pixel, for a scene with no georeferencing. `time`, `range` and `nodata` replace what the file gives.
        The options of a camera, such as `takeoff_height`, may be given too.
        """
        source = as_source(source, transform, crs)
        if isinstance(source, str | os.PathLike) and is_video(Path(source)):
            raise InputError(f"{source} is a video; detect_many gives a Detection for each of its frames")
        results = self.detect_many([source], **scene_options)  # it checks the options now, and reads nothing yet
        if isinstance(source, str | os.PathLike) and (count := len(parts_of(Path(source)))) > 1:
            raise InputError(f"{source} holds {count} scenes; detect_many gives a Detection for each")
        (found,) = results
        return _or_raise(found)

    def detect_many(
        self,
        sources: Iterable[Any],
        *,
        names: Sequence[str] | None = None,
        progress: Progress | None = None,
        **scene_options: Any,
    ) -> Generator[Detection | Failure, None, None]:
        """`detect` for each source in order, one overlapping the next. A bad one gives a `Failure`, and the rest go on.

        `sources` is any iterable, and a generator is read only a little ahead of the results. A video gives `fps`
        frames for each second, and `time` is that of its first. `names` replace the file names as each result's
        `source`. `progress` is called with the fraction done. `hullwatch.track` gives the results their tracks.
        """
        options = self._for_scenes(scene_options)
        return self._locate_each(self._scan(sources, options, self.threshold, names, progress), options)

    def scan(
        self, sources: Iterable[Source], threshold: float, *, progress: Progress | None = None, **scene_options: Any
    ) -> Iterator[RawDetection]:
        """Detection as far as outlines in pixels, down to `threshold`: all that scoring needs. A bad source raises."""
        options = self._for_scenes(scene_options)
        return map(_or_raise, self._scan(sources, options, threshold, None, progress, every_part=False))

    def check(self) -> None:
        """Take the bundle's self-check tile through all of detection. Raises `HullwatchError` if its ships are lost.

        Loading has checked the networks and the thresholds. This adds the resampling, the closer look and the pyramid.
        """
        if self.bundle.graphs:
            check_detection(self.bundle, self.backend, self.hulls_in)
        else:
            check_recall(self.bundle)

    def hulls_in(self, rgb: Source, gsd_m: float) -> list[Hull]:
        """The hulls in one image with the bundle's own settings, whatever options this detector has for scenes."""
        (found,) = self._scan([rgb], Options(gsd=gsd_m), self.bundle.thresholds.score, None, None)
        return _or_raise(found).hulls

    def _open_backend(self, owner: ExitStack) -> Backend:
        if self.bundle.graphs:
            check_bundle(self.bundle, self.options.precision)
        wanted = BackendOptions(self.options.precision, self.options.engine, self.tiling.window)
        backend = owner.enter_context(open_backend(self.bundle, self.options.backend, wanted))
        if self.bundle.graphs:
            self_check(self.bundle, backend)
        return backend

    def _open_screen(self, owner: ExitStack) -> Backend | None:
        # The screen was measured at the model's own threshold, and may not pass what a lower one is to find.
        measured = self.bundle.screens and self.threshold >= self.bundle.thresholds.score
        if not (self.options.screen and self.backend.screens and measured):
            return None
        screen = owner.enter_context(open_backend(self.bundle, self.backend.name, BackendOptions(role=SCREEN)))
        check_screen(self.bundle, screen)
        return screen

    def _for_scenes(self, changes: dict[str, Any]) -> Options:
        if unknown := changes.keys() - SCENE_OPTIONS:
            raise TypeError(f"{min(unknown)!r} is no option of one call; those are {', '.join(SCENE_OPTIONS)}")
        return dataclasses.replace(self.options, **{key: value for key, value in changes.items() if value is not None})

    def _scan(
        self,
        sources: Iterable[Source],
        options: Options,
        threshold: float,
        names: Sequence[str] | None,
        progress: Progress | None,
        every_part: bool = True,
    ) -> Generator[RawDetection | Failure, None, None]:
        thresholds = dataclasses.replace(self.bundle.thresholds, score=threshold)
        bundle = dataclasses.replace(self.bundle, tiling=self.tiling, thresholds=thresholds)
        model = Model(bundle, self.backend, self.screen, self.model_record, self.stopwatch)
        return scan(expand(sources, names, options, every_part), model, options, self.area, progress)

    def _locate_each(
        self, scans: Generator[RawDetection | Failure, None, None], options: Options
    ) -> Generator[Detection | Failure, None, None]:
        with closing(scans):
            for found in scans:
                yield found if isinstance(found, Failure) else self._locate(found, options)

    def _locate(self, found: RawDetection, options: Options) -> Detection | Failure:
        try:
            with self.stopwatch.stage("measure"):
                if self._fixed is not None:
                    kept = self._fixed.without(found.hulls, found.scene, found.georef)
                    scene = dataclasses.replace(found.scene, ships=len(kept), ignored=len(found.hulls) - len(kept))
                    found = dataclasses.replace(found, hulls=kept, scene=scene)
                ships = measure(found.hulls, found.scene, found.georef) if found.hulls else ()
                ordered = tuple(sorted(ships, key=lambda ship: (ship.y_px, ship.x_px)))
            detection = Detection(
                ordered,
                found.scene,
                found.path,
                options.reading,
                found.georef,
                image=found.image,
                thumbnail=found.thumbnail,
            )
            if self._ais is None:
                return detection
            with self.stopwatch.stage("ais"):
                return self._ais.match(detection, self.area)
        except HullwatchError as error:
            return Failure(found.scene.source, str(error), error)


def _is_geometry(given: Any) -> bool:
    return hasattr(given, "__geo_interface__") or isinstance(given, dict | list | tuple) or hasattr(given, "dtype")


def _or_raise(found: Found | Failure) -> Found:
    if isinstance(found, Failure):
        raise found.cause or HullwatchError(found.error)
    return found
