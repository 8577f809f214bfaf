"""The station's health in Prometheus's text format, for node_exporter's textfile collector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

COUNTERS = {
    "scenes": "Scenes that were examined.",
    "ships": "Ships that were reported.",
    "unmatched": "Ships that matched no AIS vessel.",
    "scenes_set_aside": "Files that could not be examined.",
    "scenes_overwritten": "Files that were replaced before their turn.",
    "faults": "Times that a scene was held.",
    "crashes": "Times that the worker crashed or stalled on a scene.",
    "format_failures": "Reports and extra formats that could not be made.",
    "udp_failures": "Scenes whose targets could not be sent.",
    "models_refused": "New models that failed to load, or failed their self-check.",
}
"""Each counts from the station's start."""
LIVE_COUNTERS = {
    "frames": "Frames that were examined.",
    "frames_failed": "Frames that could not be examined.",
    "frames_unrecorded": "Frames that were due in a result, and could not be written.",
    "tracks": "Vessels that were given a track.",
    "connections": "Times that the stream began to give frames.",
    "crashes": "Times that the worker crashed or stalled on a frame.",
    "udp_failures": "Spells in which targets could not be sent.",
    "models_refused": COUNTERS["models_refused"],
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Samples = list[tuple[Mapping[str, object], float | None]]  # labels and a value; None where it is unknown


def as_prometheus(health: Mapping[str, Any]) -> str:
    """From the members of health.json. Every series has the label `station`."""
    lines = []
    for name, help, samples in _metrics(health):
        if known := [(labels, value) for labels, value in samples if value is not None]:
            kind = "counter" if name.endswith("_total") else "gauge"
            lines += [f"# HELP hullwatch_{name} {help}", f"# TYPE hullwatch_{name} {kind}"]
        for labels, value in known:
            pairs = {"station": health["station"], **labels}.items()
            listed = ",".join(f'{key}="{str(text).translate(_ESCAPES)}"' for key, text in pairs)
            lines.append(f"hullwatch_{name}{{{listed}}} {float(value):.15g}")
    return "\n".join(lines) + "\n"


def _metrics(health: Mapping[str, Any]) -> Iterator[tuple[str, str, Samples]]:
    gpu, live = health["gpu"], "stream" in health
    gauges = {
        "ok": ("1 if the station runs and has no problem.", health["ok"]),
        "problems": ("The problems in health.json.", len(health["problems"])),
        "updated_timestamp_seconds": ("When this file was written.", _seconds(health["updated"])),
        "started_timestamp_seconds": ("When the station started.", _seconds(health["started"])),
        **(_of_a_stream(health) if live else _of_an_inbox(health)),
        "gpu_in_use": ("1 if the model runs on a GPU.", gpu["state"] == "in use"),
        "gpu_temperature_celsius": ("The GPU's temperature.", gpu.get("temperature_c")),
        "gpu_utilisation_ratio": ("The GPU's load.", gpu.get("utilisation")),
        "gpu_memory_used_bytes": ("The GPU's memory in use.", (mb := gpu.get("memory_used_mb")) and mb * 2**20),
    }
    for name, (help, value) in gauges.items():
        yield name, help, [({}, value)]
    feeds = [feed for feed in ("stream", "telemetry", "ais") if health.get(feed)]
    yield "feed_up", "0 if a feed is down or silent.", [({"feed": feed}, health[feed]["up"]) for feed in feeds]
    for name, help in (LIVE_COUNTERS if live else COUNTERS).items():
        yield f"{name}_total", help, [({}, health["counters"][name])]
    links = [({"address": link["address"]}, link) for link in health.get("links", ())]
    yield "link_up", "0 if a link of --send is down.", [(at, link["state"] != "down") for at, link in links]
    yield "link_queued_messages", "Messages that wait for a link.", [(at, link["queued"]) for at, link in links]
    for name in ("sent", "dropped"):
        yield f"link_{name}_total", f"Messages that a link {name}.", [(at, link[name]) for at, link in links]
    yield "free_bytes", "Free disk space.", [({"disk": disk}, mb * 1e6) for disk, mb in health["free_mb"].items()]
    yield "build_info", "The versions of the software.", [(health["versions"], 1)]
    yield "model_info", "The model in use.", [(health["model"] or {}, health["model"] and 1)]


def _of_an_inbox(health: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    last = health["last_success"]
    return {
        "last_success_timestamp_seconds": ("When a scene was last done.", last and _seconds(last["time"])),
        "backlog_scenes": ("Unfinished scenes.", health["backlog"]),
        "set_aside_files": ("Files in the inbox that are set aside.", health["set_aside"]),
        "passed_over_files": ("Files in the inbox that are no scene.", health["passed_over"]["count"]),
    }


def _of_a_stream(health: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    stream = health["stream"]
    return {
        "examined_frames_per_second": ("The rate at which frames are examined.", stream["fps"]),
        "frame_delay_seconds": ("From a frame's arrival to its targets, at the 95th percentile.", stream["delay_s"]),
        "vessels_in_view": ("Tracks that the latest frames show.", health["in_view"]),
    }


def _seconds(utc: str) -> float:
    return datetime.fromisoformat(utc.replace("Z", "+00:00")).timestamp()
