"""Sending ships as they are found: to a chart display, TAK, an MQTT broker or standard output. See docs/send.md.

`open_senders` gives a `Senders`. Its `send` takes a stream's frame, and `send_scene` a still.
"""

from hullwatch.outputs.send.destination import parse_destinations
from hullwatch.outputs.send.senders import Senders, open_senders

__all__ = ["Senders", "open_senders", "parse_destinations"]
