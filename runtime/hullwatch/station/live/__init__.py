"""The station on a live stream. `service.serve` runs a `StationConfig` whose source is a `Stream`.

    camera ─RTSP─▶ decoder ─▶ shared frames ─▶ worker ─▶ AIS ─▶ tracker ─▶ senders, results, index
    drone ─MAVLink─▶ telemetry ─▶ pose ────────┘

The decoder and the worker are processes of their own, so either may hang or crash while the tracks and the queued
messages live on in the station's.
"""
