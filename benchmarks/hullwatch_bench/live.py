"""The checks of `hullwatch watch` on a stream, run on the real command: its pace and delay, and a soak with cuts."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.diagnostics.hardware import cpu_name
from hullwatch.errors import HullwatchError
from hullwatch.scenes.demo_flight import DemoFlight
from hullwatch.text import table
from hullwatch_bench.live_rig import PASSWORD, Rig
from hullwatch_bench.rtsp import Encoded, encode

FPS, MBIT_S_PER_MPX = 30, 3.0
LEAST_FPS, MOST_DELAY_S = 15, 0.3
MOST_GROWTH_MB, MOST_RECOVERY_S = 20, 30
STUCK_S, WARM_S = 300, 5
CUTS = {"camera": "the stream ", "telemetry": "the telemetry ", "ais": "the AIS feed ", "broker": "mqtt://"}
"""What is cut, and the words by which health names it."""


@dataclass(frozen=True)
class Clip:
    flight: DemoFlight
    frames: list[Encoded]
    size: tuple[int, int]


def make_clip(folder: Path, height: int, seconds: int, tilt_deg: float = 0) -> Clip:
    """The demo's flight, with grain that changes from frame to frame as a sensor's does, so the bit rate is reached."""
    flight, size = DemoFlight(tilt_deg), (height, height * 16 // 9 // 2 * 2)
    grain = np.random.default_rng(0).integers(0, 5, (size[0] + 97, size[1], 1), np.uint8).repeat(3, axis=2)
    frames = (flight.frame(n / FPS, *size) + grain[n * 31 % 97 :][: size[0]] for n in range(seconds * FPS))
    mbit_s = round(MBIT_S_PER_MPX * size[0] * size[1] / 1e6, 2)
    return Clip(flight, encode(frames, size, FPS, folder / "clip.h264", mbit_s), size)


@dataclass
class Run:
    """A station at work in a `Rig`."""

    rig: Rig
    folder: Path
    sequences: list[int] = field(default_factory=list)
    targets: list[tuple[float, float, int]] = field(default_factory=list)  # when it came, its time, and its frame
    process: subprocess.Popen[bytes] = field(init=False)

    def hear(self, came_s: float, message: Mapping[str, Any]) -> None:
        self.sequences.append(message["seq"])
        if message.get("status") == "tracking" and message["lon"] is not None:
            time_s = datetime.fromisoformat(message["time"].replace("Z", "+00:00")).timestamp()
            self.targets.append((came_s, time_s, message["video_frame"]))

    def health(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / "results/health.json").read_bytes())
        return {"problems": [], "ok": False}

    def wait(self, done: Callable[[], object], limit_s: float = STUCK_S) -> float | None:
        """The seconds until it is true, or None if that is too long."""
        start = time.monotonic()
        while not done():
            if self.process.poll() is not None:
                raise HullwatchError(f"the station stopped: {(self.folder / 'log').read_text().splitlines()[-1:]}")
            if time.monotonic() - start > limit_s:
                return None
            time.sleep(0.1)
        return round(time.monotonic() - start, 1)

    def memory_mb(self) -> float:
        """What the station, its worker and its decoder have allocated. Files' pages come and go with other programs."""
        total_kb, pid = 0, self.process.pid
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[3]) == pid:  # the session
                    lines = stat.with_name("smaps_rollup").read_text().splitlines()
                    total_kb += sum(
                        int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
                    )
        return total_kb * 1024 / 1e6


@contextmanager
def running(folder: Path, clip: Clip, options: Sequence[str]) -> Iterator[Run]:
    """The block begins once targets arrive. After it, the station has been stopped with SIGTERM."""
    folder.mkdir()
    run = Run(rig := Rig(folder, clip.flight, clip.frames, FPS), folder)
    command = [sys.executable, "-m", "hullwatch", "watch", *rig.arguments, "-o", str(folder / "results"), *options]
    with rig.running(run.hear), (folder / "log").open("wb") as log:
        command += ["--send", rig.broker_address, "--low-disk-mb", "0"]
        with subprocess.Popen(command, stderr=log, start_new_session=True) as run.process:
            try:
                if run.wait(lambda: run.targets) is None:
                    raise HullwatchError(f"the station sent no target: {run.health()['problems']}")
                yield run
                run.process.terminate()
                run.process.wait(STUCK_S)
                time.sleep(0.5)  # for the broker's last messages
            finally:
                if run.process.poll() is None:
                    os.killpg(run.process.pid, signal.SIGKILL)


def check_pace(folder: Path, clip: Clip, options: Sequence[str], seconds: float) -> dict[str, Any]:
    with running(folder, clip, options) as run:
        time.sleep(WARM_S)
        first, start_s = run.health(), time.time()
        time.sleep(seconds)
        last, targets = run.health(), [target for target in run.targets if target[0] >= start_s]
    if not targets or last["updated"] == first["updated"]:
        raise HullwatchError(f"the station sent nothing in {seconds:g} s: {last['problems']}")
    ends = [datetime.fromisoformat(health["updated"].replace("Z", "+00:00")) for health in (first, last)]
    fps = (last["counters"]["frames"] - first["counters"]["frames"]) / (ends[1] - ends[0]).total_seconds()
    emitted = np.array(list(run.rig.emitted.items()))
    delays = [came_s - _emitted_s(emitted, time_s, frame) for came_s, time_s, frame in targets]
    median_s, p95_s, most_s = np.percentile(delays, (50, 95, 100)).round(3).tolist()
    return {
        "passed": fps >= LEAST_FPS and p95_s <= MOST_DELAY_S,
        "size_px": clip.size[::-1],
        "examined_px": last["stream"]["size_px"],
        "tilt_deg": clip.flight.tilt_deg,
        "stream_fps": FPS,
        "examined_fps": round(fps, 1),
        "targets": len(targets),
        "median_delay_s": median_s,
        "p95_delay_s": p95_s,
        "longest_delay_s": most_s,
        "model": last["model"],
        "cpu": cpu_name(),
    }


def _emitted_s(emitted: np.ndarray, time_s: float, frame: int) -> float:
    """When a frame truly left the camera. The station counts from a key frame, and those are a whole second apart."""
    numbers, times = emitted.T
    return float(times[(numbers % FPS == frame % FPS) & (times <= time_s + 0.5)].max())


def check_soak(folder: Path, clip: Clip, options: Sequence[str], minutes: float) -> dict[str, Any]:
    """A fifth of the time warms up. Then each feed is cut in turn, and the last fifth is compared with the warm-up."""
    span_s, cuts = minutes * 60, {}
    with running(folder, clip, options) as run:
        start = time.monotonic()

        def memory_until(fraction: float) -> list[float]:
            samples = [run.memory_mb()]
            while run.wait(lambda: time.monotonic() >= start + fraction * span_s, 2) is None:
                samples.append(run.memory_mb())
            return samples

        memory_until(0.1)
        before = memory_until(0.2)
        peak_mb = max(before)
        for turn, name in enumerate(CUTS, 1):
            cuts[name] = _cut(run, name, max(0.05 * span_s, 10))
            peak_mb = max(peak_mb, *memory_until(0.2 + 0.6 * turn / len(CUTS)))
        memory_until(0.9)
        after = memory_until(1)
    health, growth_mb = run.health(), float(np.median(after) - np.median(before))
    (link,) = health["links"]
    made = link["sent"] + link["dropped"] + link["queued"]
    lost = len(set(range(1, max(made, *run.sequences) + 1)) - set(run.sequences))
    written = [folder / "log", *filter(Path.is_file, (folder / "results").rglob("*"))]
    leaks = sum(PASSWORD.encode() in path.read_bytes() for path in written)
    recovered = all(None not in cut.values() and cut["recovered_s"] <= MOST_RECOVERY_S for cut in cuts.values())
    return {
        "passed": recovered and growth_mb <= MOST_GROWTH_MB and not (lost or leaks or health["counters"]["crashes"]),
        "minutes": round((time.monotonic() - start) / 60, 1),
        "frames": health["counters"]["frames"],
        "tracks": health["counters"]["tracks"],
        "crashes": health["counters"]["crashes"],
        "memory_mb": round(float(np.median(before)), 1),
        "growth_mb": round(growth_mb, 1),
        "peak_mb": round(max(peak_mb, *after), 1),
        "results_mb": round(sum(path.stat().st_size for path in written[1:]) / 1e6, 1),
        "cuts": cuts,
        "messages": made,
        "lost": lost,
        "repeated": len(run.sequences) - len(set(run.sequences)),
        "files_with_the_password": leaks,
    }


def _cut(run: Run, name: str, seconds: float) -> dict[str, Any]:
    """It has recovered when health is clear of it, and a located target from after the restoring has arrived."""

    def named() -> bool:
        return any(CUTS[name] in problem for problem in run.health()["problems"])

    run.rig.switches[name].cut()
    start = time.monotonic()
    noticed_s = run.wait(named, max(seconds, MOST_RECOVERY_S))
    run.wait(lambda: time.monotonic() - start >= seconds, seconds)
    run.rig.switches[name].restore()
    cut_s, restored_s = round(time.monotonic() - start, 1), time.time()
    recovered_s = run.wait(lambda: not named() and run.targets[-1][1] > restored_s, 2 * MOST_RECOVERY_S)
    return {"cut_s": cut_s, "noticed_s": noticed_s, "recovered_s": recovered_s}


def describe(results: Mapping[str, Mapping[str, Any]]) -> str:
    rows = []
    if pace := results.get("pace"):
        width, height = pace["size_px"]
        stream = f"{width} x {height} at {FPS} frames a second, tilted {pace['tilt_deg']:g}°, on {pace['cpu']}"
        delays = f"{pace['p95_delay_s']} s at p95, and {pace['median_delay_s']} s at the median"
        rows += [
            (
                stream,
                f"{pace['examined_fps']} examined a second, {pace['examined_px'][0]} px wide",
                f"at least {LEAST_FPS}",
            ),
            (f"From a frame to its target at a subscriber, of {pace['targets']}", delays, f"{MOST_DELAY_S} s at p95"),
        ]
    if soak := results.get("soak"):
        memory = f"{soak['growth_mb']:+} MB from {soak['memory_mb']}, with a peak of {soak['peak_mb']}"
        rows += [
            (f"Memory over {soak['minutes']} minutes and {soak['frames']} frames", memory, f"+{MOST_GROWTH_MB} MB")
        ]
        for name, cut in soak["cuts"].items():
            noticed, recovered = (
                f"{s} s" if (s := cut[key]) is not None else "NEVER" for key in ("noticed_s", "recovered_s")
            )
            rows += [
                (
                    f"The {name} cut for {cut['cut_s']} s",
                    f"noticed in {noticed}, back in {recovered}",
                    f"back in {MOST_RECOVERY_S} s",
                )
            ]
        rows += [
            (f"MQTT messages, of {soak['messages']}", f"{soak['lost']} lost, {soak['repeated']} repeated", "none lost"),
            ("Crashes; files with the password", f"{soak['crashes']}; {soak['files_with_the_password']}", "0; 0"),
        ]
    verdicts = ", ".join(f"{name} {'passed' if one['passed'] else 'FAILED'}" for name, one in results.items())
    return f"{table(('Check', 'Measured', 'Target'), rows)}\n\n{verdicts}"
