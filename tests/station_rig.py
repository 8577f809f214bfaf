"""A station in a thread of the test, with a real worker that misbehaves when a file in `flags` tells it to."""

import ctypes
import errno
import json
import os
import signal
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import rasterio

from hullwatch import Detector, Options
from hullwatch.errors import InferenceError
from replay import draw, hull, save

PLACE = {"crs": "EPSG:32631", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 6_100_000)}
WAIT_S = 90


def sea(ships):
    return draw(96, 128, [hull(64, 12 + 18 * row, 40, 8) for row in range(ships)])


def scene_bytes(folder, ships):
    return save(folder / ".scene", sea(ships), **PLACE).read_bytes()


@dataclass(frozen=True)
class Rigged(Options):
    """Unpickled in a worker, it has that process use the rigged detector."""

    flags: Path = Path()

    def __setstate__(self, state):
        vars(self).update(state)
        sys.modules["hullwatch.station.worker"].Detector = RiggedDetector


class RiggedDetector(Detector):
    def check(self):
        """The faults begin once the model has passed its self-check."""
        from hullwatch.outputs.writer import StreamWriter

        super().check()
        self.flags = self.options.flags
        infer, start = self.backend.run, StreamWriter.__init__

        def run(tiles):
            if (self.flags / "backend-raises").exists():
                raise InferenceError("the device is lost")
            if (self.flags / "backend-dies").exists():
                ctypes.string_at(0)
            return infer(tiles)

        def open_file(writer, path, frame):
            if (self.flags / f"full{path.suffix}").exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            start(writer, path, frame)

        self.backend.run, StreamWriter.__init__ = run, open_file

    def detect_many(self, paths, **keywords):
        flag = self.flags / paths[0].name
        if flag.exists():
            act, *rest = flag.read_text().split()
            flag.write_text(" ".join(rest)) if rest else flag.unlink()
            if act == "segfault":
                ctypes.string_at(0)
            elif act == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif act == "memory":
                raise MemoryError
            elif act == "hang":
                time.sleep(WAIT_S)
        found = list(super().detect_many(paths, **keywords))
        if os.path.exists(pause := self.flags / f"pause-{paths[0].name}"):
            (self.flags / "paused").touch()
            while pause.exists():
                time.sleep(0.01)
        return found


class Rig:
    def __init__(self, root, model, outdir="out"):
        self.root, self.model, self.inbox, self.out, self.flags = (
            root,
            model,
            root / "in",
            root / outdir,
            root / "flags",
        )
        self.inbox.mkdir()
        self.flags.mkdir()
        self._thread = None

    def start(self, settings=None, **options):
        from hullwatch.station.config import StationConfig
        from hullwatch.station.service import Station

        rigged = Rigged(model=str(self.model), backend="onnxruntime", flags=self.flags, **settings or {})
        plan = StationConfig(self.inbox, self.out, rigged, **{"settle_s": 0.1, "formats": (), **options})
        self.station = None

        def run():
            with closing(Station(plan)) as self.station:
                self.station.run()

        (self.out / "health.json").unlink(missing_ok=True)
        self._thread = threading.Thread(target=run)
        self._thread.start()
        self.until(lambda: self.health().get("status") == "running")
        return self

    def stop(self):
        if self._thread is not None and self.station is not None:
            self.station.stop()
            self._thread.join()
        self._thread = None

    def until(self, condition):
        deadline = time.monotonic() + WAIT_S
        while not (value := condition()):
            assert self._thread.is_alive() and time.monotonic() < deadline, self.health()
            time.sleep(0.02)
        return value

    def drop(self, name, content):
        content = scene_bytes(self.root, content) if isinstance(content, int) else content
        (self.inbox / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / ".draft").write_bytes(content)
        (self.root / ".draft").replace(self.inbox / name)

    def result(self, name):
        self.until((self.out / f"{name}.geojson").exists)
        return json.loads((self.out / f"{name}.geojson").read_bytes())

    def ships(self, name):
        return len(self.result(name)["features"])

    def reason(self, name):
        self.until((self.out / f"set-aside/{name}.txt").exists)
        return (self.out / f"set-aside/{name}.txt").read_text()

    def health(self):
        path = self.out / "health.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def problem(self, words):
        return self.until(lambda: [problem for problem in self.health()["problems"] if words in problem])

    def drain(self):
        """Wait until all that is in the inbox has been dealt with."""
        marker = f"marker{time.monotonic_ns()}.tif"
        self.drop(marker, 0)
        self.result(marker)
        self.until(lambda: not self.station._inbox.waiting)

    def files(self, pattern):
        return sorted(path.relative_to(self.out).as_posix() for path in self.out.rglob(pattern) if path.is_file())
