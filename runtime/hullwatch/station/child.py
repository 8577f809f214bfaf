"""A process that the station starts, talks to through pipes, and may kill at any moment."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
# A child gets the station's import path and no other, because the working directory may be the inbox.
_START = """
import sys
module, requests, answers, *sys.path = sys.argv[1:]
import importlib, signal
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # they reach the whole process group
    signal.signal(number, signal.SIG_IGN)
importlib.import_module(module).main(int(requests), int(answers))
"""


class Child:
    """Runs `main(requests_fd, answers_fd)` of a module. It inherits the `shared` files; keywords are for `Popen`."""

    def __init__(self, module: str, shared: Sequence[int] = (), **keywords: Any) -> None:
        (its_requests, requests), (answers, its_answers) = os.pipe(), os.pipe()
        self._requests, self.answers = Connection(requests, readable=False), Connection(answers, writable=False)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, module, str(its_requests), str(its_answers), *filter(None, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=(its_requests, its_answers, *shared),
                **keywords,
            )
        finally:
            os.close(its_requests)
            os.close(its_answers)

    def send(self, request: object) -> None:
        with suppress(BrokenPipeError):  # reading its answers will tell that it died
            self._requests.send(request)

    def close(self) -> None:
        self.process.kill()
        self._requests.close()
        self.answers.close()
        if self.process.stdout is not None:
            self.process.stdout.close()
        self.wait()

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):  # a read from a dead mount outlasts even SIGKILL
            self.process.wait(5)


def die_before_station() -> None:
    """Have the kernel kill this process when the station dies, and choose it first when memory runs out."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
