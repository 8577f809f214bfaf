"""Vessels across frames: `Tracker` for a live stream, and `track` for the results of videos and photographs."""

from hullwatch.tracks.sequences import track
from hullwatch.tracks.tracker import Tracked, Tracker

__all__ = ["Tracked", "Tracker", "track"]
