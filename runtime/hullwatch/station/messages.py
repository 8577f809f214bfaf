"""What the station asks of its worker, and what the worker answers."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hullwatch.scenes.camera import Lens, Pose
    from hullwatch.station.live.frames import Frame

PROGRESS = "progress"


@dataclass(frozen=True)
class Examine:
    """Find a scene's ships, and keep them for the requests that follow. It writes nothing, so it needs no disk."""

    name: str
    known: str | None  # the digest of the last finished scene of this name
    wait_for_bands: bool  # the rest of a set of bands may still come
    ais_wait_s: float = 0  # how long to wait for an AIS log that ends before the image's time


@dataclass(frozen=True)
class ExamineFrame:
    """Find the ships in a stream's frame. The answer is a `Detection`, or a `Failure`."""

    source: str
    frames_fd: int  # of the `SharedFrames`, which the worker has inherited
    frame: Frame
    time_s: float  # as a Unix time
    view: tuple[Pose, Lens] | None


@dataclass(frozen=True)
class GiveTargets:
    """Hand over the ships of the scene just examined. The station keeps the links, so that they outlast any worker."""


@dataclass(frozen=True)
class Write:
    """Draft the scene just examined in these formats."""

    drafts: Path
    formats: tuple[str, ...]


@dataclass(frozen=True)
class CanaryCheck:
    """Examine a drawn scene that is known to be good."""

    drafts: Path


@dataclass(frozen=True)
class AisWanted:
    """The worker's question in the middle of a job. The station keeps the AIS log, so that it outlasts any worker."""

    query: Any  # for `AisLog.excerpt`, whose result is the reply


@dataclass(frozen=True)
class Ready:
    description: str
    model: dict[str, str]
    copy: str | None  # the station's own copy of a model that came from a folder
    self_checked: bool
    device: str
    versions: dict[str, str]  # of the libraries that run the model


@dataclass(frozen=True)
class Examined:
    digest: str
    summary: dict[str, Any]  # it has the key "error" if the file is bad
    has_results: bool


@dataclass(frozen=True)
class Targets:
    detections: list[Any]  # each a `Detection`, with only its ships and its record


@dataclass(frozen=True)
class Skipped:
    why: str


UNCHANGED, INCOMPLETE, BAND = Skipped("unchanged"), Skipped("incomplete"), Skipped("band")


@dataclass(frozen=True)
class Done:
    errors: tuple[str, ...] = ()  # why this scene cannot have a format


@dataclass(frozen=True)
class Fault:
    """A failure that the scene did not cause, such as a full disk or a lost GPU."""

    error: str
    restart: bool = False


@dataclass(frozen=True)
class Crash:
    """The worker died, hung or met an error that nothing expects. The scene may be the cause."""

    error: str
    maybe_outside: bool = False  # a SIGKILL with no sign of the kernel running out of memory
