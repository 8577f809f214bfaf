"""Mosquitto on loopback, which a test can stop and start again, read by its own command-line client."""

import json
import shutil
import signal
import socket
import subprocess

import pytest

from made_ais import until

USER, PASSWORD = "bridge", "s3cr@t/w?rd#"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Broker:
    """It keeps every message for `heard`, even across a restart. It needs a login. `port` takes `settings`."""

    def __init__(self, folder):
        if not all(map(shutil.which, ("mosquitto", "mosquitto_sub", "mosquitto_passwd"))):
            pytest.skip("Mosquitto is not on PATH")
        self.folder, self.port, self._reader_port, self._process = folder, free_port(), free_port(), None
        subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", USER, PASSWORD], check=True)

    def start(self, *settings):
        lines = [
            "user root", "persistence true", f"persistence_location {self.folder}/",
            f"password_file {self.folder}/users", "max_queued_messages 0", "set_tcp_nodelay true",
            f"listener {self.port} 127.0.0.1", *settings, f"listener {self._reader_port} 127.0.0.1",
        ]  # fmt: skip
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self._process = subprocess.Popen(["mosquitto", "-c", self.folder / "mosquitto.conf"], stderr=subprocess.DEVNULL)
        session = [] if (self.folder / "mosquitto.db").exists() else ["-c", "-i", "reader"]
        until(lambda: self._subscribe(*session, "-t", "+/+/targets", "-E") is not None)
        return self

    def freeze(self):
        """Its connections stay open and go silent, as when a cable is pulled."""
        self._process.send_signal(signal.SIGSTOP)

    def stop(self, abruptly=False):
        if self._process is not None:
            self._process.kill() if abruptly else self._process.terminate()
            self._process.wait()

    def heard(self, count):
        text = self._subscribe("-c", "-i", "reader", "-t", "+/+/targets", "-C", str(count), "-W", "20")
        return [json.loads(line) for line in text.splitlines()]

    def retained(self, topic):
        return self._subscribe("-t", topic, "-C", "1", "-W", "20").strip()

    def _subscribe(self, *arguments):
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(self._reader_port), "-q", "1", *arguments]
        command += ["-u", USER, "-P", PASSWORD]
        done = subprocess.run(command, capture_output=True, text=True)
        return None if done.returncode else done.stdout
