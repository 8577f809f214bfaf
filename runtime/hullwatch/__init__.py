"""Ship detection in satellite and aerial scenes.

>>> with hullwatch.Detector() as detector:
...     for ship in detector.detect("harbour.tif"):
...         print(ship.lon, ship.lat, ship.length_m)
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from hullwatch.errors import HullwatchError, InferenceError, InputError, OutputError, UnavailableError

if TYPE_CHECKING:
    from hullwatch.detector import Detector
    from hullwatch.options import Options
    from hullwatch.outputs import open_output
    from hullwatch.results import Detection, Failure, SceneRecord, Ship, UnseenVessel
    from hullwatch.ships.count import VesselCount
    from hullwatch.tracks import Tracked, Tracker, track

__version__ = "0.2.0"
__all__ = [
    "Detection", "Detector", "Failure", "HullwatchError", "InferenceError", "InputError", "Options", "OutputError",
    "SceneRecord", "Ship", "Tracked", "Tracker", "UnavailableError", "UnseenVessel", "VesselCount", "__version__",
    "open_output", "track",
]  # fmt: skip
_MODULES = {"Detector": "detector", "Options": "options", "open_output": "outputs", "VesselCount": "ships.count"}
_MODULES |= dict.fromkeys(("Tracked", "Tracker", "track"), "tracks")


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command's `--help` does not wait for NumPy and OpenCV."""
    if name not in __all__:
        raise AttributeError(f"module 'hullwatch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hullwatch.{_MODULES.get(name, 'results')}"), name)


def __dir__() -> list[str]:
    return __all__
