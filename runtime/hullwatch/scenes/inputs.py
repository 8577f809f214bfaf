"""From what a caller names to the scenes in it: one for an image, and several for a video or an archive."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from hullwatch.errors import InputError
from hullwatch.options import Options, Reading
from hullwatch.results import Detection
from hullwatch.scenes import Scene, open_scene
from hullwatch.scenes.in_memory import InMemory, as_source
from hullwatch.scenes.opening import parts_of
from hullwatch.scenes.telemetry.flight import Flight
from hullwatch.scenes.video import is_video, read_frame, read_frames

Source = str | os.PathLike[str] | np.ndarray | InMemory


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    path: Path | None
    content: Path | np.ndarray | InMemory | InputError
    span: tuple[float, float]  # the fractions of the batch at which it starts and ends
    video_frame: int | None = None
    video_s: float | None = None
    part: str | None = None  # of a file that holds several scenes
    flight: Flight | None = None  # of a video

    @property
    def image(self) -> InMemory | None:
        """What a detection keeps to be drawn on. A bare array is let go, as a camera gives them without end."""
        return self.content if isinstance(self.content, InMemory) else None

    def progress(self, done: float) -> float:
        """The fraction of the batch that is done when this fraction of the input is."""
        return self.span[0] + (self.span[1] - self.span[0]) * done

    def open(self, reading: Reading) -> Scene:
        if isinstance(self.content, InputError):
            raise self.content
        if isinstance(self.content, InMemory):
            return self.content.open(reading)
        scene = open_scene(self.content, reading, self.part)
        if self.flight is not None:
            self.flight.place(scene, self.video_s or 0)
        return scene


def reopen(detection: Detection) -> Scene:
    """The picture that a detection's ships were found in, read again from its file or from memory."""
    if detection.image is not None:
        return detection.image.open(detection.reading)
    if detection.path is None:
        raise InputError("the scene was an array, so it cannot be read again to be drawn")
    frame = detection.scene.video_frame
    source = detection.path if frame is None else read_frame(detection.path, frame)
    return open_scene(source, detection.reading, detection.scene.part)


def expand(
    sources: Iterable[Source], names: Sequence[str] | None, options: Options, every_part: bool = True
) -> Iterator[Input]:
    """The sources are read as they are needed. Only where they are a collection is its progress known.

    Without `every_part`, a file gives the one scene that `open_scene` does, and that labels refer to.
    """
    if isinstance(sources, str | os.PathLike):
        raise InputError(f"give a list of scenes, such as [{os.fspath(sources)!r}]")
    if hasattr(sources, "dims") or not isinstance(sources, Iterable):
        raise InputError(f"a {type(sources).__name__} is one scene; give it to detect, or give a list of scenes")
    if isinstance(sources, np.ndarray) and sources.dtype.kind in "biuf" and sources.ndim < 4:
        raise InputError(f"an array of {sources.shape} is one scene; give it to detect, or give a list of arrays")
    if not isinstance(sources, Collection):
        return _expanded(_named_in_turn(map(as_source, sources), names), 0, options, every_part)
    listed = list(map(as_source, sources))
    if names is not None and len(names) != len(listed):
        raise InputError(f"there are {len(names)} names for {len(listed)} scenes")
    return _expanded(
        zip(listed, names or source_names(listed), strict=True), 1 / max(len(listed), 1), options, every_part
    )


def _named_in_turn(sources: Iterator[Source], names: Sequence[str] | None) -> Iterator[tuple[Source, str]]:
    """A file whose name an earlier one took is named by its whole path."""
    taken: dict[str, str] = {}
    for place, source in enumerate(sources):
        if names is not None and place >= len(names):
            raise InputError(f"there are more scenes than the {len(names)} names")
        (name,) = source_names([source]) if names is None else [names[place]]
        if names is None and isinstance(source, str | os.PathLike):
            whole = Path(os.path.abspath(source)).as_posix()
            name = name if taken.setdefault(name, whole) == whole else whole
        # A camera's loop may fill the same array again while this one waits its turn.
        yield source.copy() if isinstance(source, np.ndarray) else source, name


def _expanded(named: Iterable[tuple[Source, str]], step: float, options: Options, every_part: bool) -> Iterator[Input]:
    flown: Path | None = None  # the video that the telemetry was lined up with
    for place, (source, name) in enumerate(named):
        start, end = place * step, (place + 1) * step
        if isinstance(source, np.ndarray | InMemory):
            yield Input(name, None, source, (start, end), getattr(source, "video_frame", None))
        elif not is_video(path := Path(source)):
            try:
                parts = parts_of(path) if every_part else [None]
            except InputError as error:
                yield Input(name, path, error, (start, end))
                continue
            for part, span in zip(parts, pairwise(np.linspace(start, end, len(parts) + 1).tolist()), strict=True):
                yield Input(name if part is None else f"{name}#{part}", path, path, span, part=part)
        else:
            try:
                flight = Flight(path, options.reading.camera, options.time)
                if flight.is_tied and flown and flown != path:
                    raise InputError(f"{path}: the telemetry is lined up with {flown.name}; give one video at a time")
                flown = path
                for frame in read_frames(path, options.fps):
                    at = start + frame.progress * step
                    yield Input(name, path, frame.rgb, (at, at), frame.number, frame.seconds, flight=flight)
            except InputError as error:
                yield Input(name, path, error, (end, end))


def source_names(sources: Sequence[Source]) -> list[str]:
    """Each source's file name; where several share one, with as many folders as it takes to tell them apart."""
    paths = [
        Path(os.path.abspath(s)).parts if isinstance(s, str | os.PathLike) else (getattr(s, "name", "array"),)
        for s in sources
    ]
    depths = dict.fromkeys(paths, 1)
    while True:
        users = Counter(path[-depth:] for path, depth in depths.items())
        clashing = [path for path, depth in depths.items() if users[path[-depth:]] > 1 and depth < len(path)]
        if not clashing:
            return [Path(*path[-depths[path] :]).as_posix() for path in paths]
        for path in clashing:
            depths[path] += 1
