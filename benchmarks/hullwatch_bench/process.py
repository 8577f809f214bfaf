"""Timing a whole command, with its peak memory."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hullwatch.errors import HullwatchError

# Linux starts a child's peak memory at its parent's, so the command is started from a process that is small.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]))
sys.exit(status)
"""
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mb: float
    out: str
    err: str


def time_command(command: Sequence[object], variables: Mapping[str, str] | None = None) -> Timed:
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        env={**os.environ, **(variables or {})},
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise HullwatchError(
            next((line for line in cause if line.startswith("error: ")), cause[-1]).removeprefix("error: ")
        )
    out, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, peak = json.loads(figures)
    return Timed(seconds, peak * _RSS_UNIT_BYTES / 1e6, out, done.stderr)
