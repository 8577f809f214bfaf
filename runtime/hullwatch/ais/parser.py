"""Recognising a log's form from its lines, and saying why they are of no use."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from hullwatch.ais.csv_log import CsvReader, Header, read_header
from hullwatch.ais.messages import MessageReader, holds_message
from hullwatch.ais.reports import COLUMNS, Batch, Reader
from hullwatch.log_times import Zone, find_zone

MAX_PREAMBLE_LINES = 1000  # before the first message or the header
DAMAGED_FRACTION = 0.01  # below this, times that cannot be read are taken for damaged lines and not for the log's form
_PREAMBLE = re.compile(r"\s*($|#|sep=|timestamp,type,|received_at,)|(?!.*VD[MO][^,]).*(\$[A-Z]{4,6},|\\[a-z]:)")
_BEGINNING = re.compile(r"[\\!$#\[\d]|\{\"?([cu]|$)|\W*(mmsi|time|base|m{1,2}s?$)", re.IGNORECASE)
_OF_TIMES = re.compile(r"\btimes(tamps)?\b|time ?zone|\b(local|in) time", re.IGNORECASE)


class LogParser:
    """Reads one file. `header` is that of the file before it, since a rotated CSV may go on without its own."""

    def __init__(self, header: Header | None = None) -> None:
        self._reader: Reader | None = None
        self._inherited = header
        self._unrecognised = 0
        self._incomplete_header: Header | None = None
        self._zone: Zone | None = None  # from a title or a comment

    @property
    def header(self) -> Header | None:
        return self._reader.header if isinstance(self._reader, CsvReader) else self._inherited

    @property
    def skipped(self) -> Counter[str]:
        return +self._reader.skipped if self._reader else Counter()

    @property
    def assumes_utc(self) -> bool:
        return self._reader is not None and self._reader.assumes_utc

    def read(self, lines: list[str]) -> Batch:
        if self._reader is None:
            lines = self._recognise(lines)
        return self._reader.read(lines) if self._reader else Batch(np.empty((0, len(COLUMNS))), [])

    def problem(self, unfinished: str = "") -> str | None:
        """Why the log cannot be used, judging by its whole lines so far and by any text after them."""
        if self._reader is None:
            if header := self._incomplete_header:
                return f"has no column for {' or '.join(header.missing)}; it needs MMSI, time, LAT and LON"
            begun = _PREAMBLE.match(unfinished) or holds_message(unfinished) or read_header(unfinished)
            if not self._unrecognised and (begun or (len(unfinished) < 300 and _BEGINNING.match(unfinished))):
                return None
            return "holds neither AIS messages nor a CSV header with MMSI, time, latitude and longitude, in UTF-8"
        times, skipped = self._reader.time_parser, self._reader.skipped
        untimed_is_common = skipped["no_time"] >= max(DAMAGED_FRACTION * self._reader.timed, 1)
        if times.ambiguous and (times.day_first is not None or untimed_is_common):
            return f"has the date {times.ambiguous!r}, in which day and month could be either way; write the year first"
        if times.unknown_zone and untimed_is_common:
            return (
                f"has times with {times.unknown_zone[:40]!r}, which does not give their offset from UTC; "
                "write them in UTC, or with a zone such as +02:00 or Europe/Oslo"
            )
        if self._reader.timed:
            return None
        if skipped["no_time"]:
            return f"has positions but no times that can be read, so it fits no image; {self._reader.time_advice}"
        if (bad := skipped["unreadable"] + skipped["bad_checksum"]) > 1:
            return f"has {bad} damaged lines and no sound report; {self._reader.line_advice}"
        return None

    def _recognise(self, lines: list[str]) -> list[str]:
        """Choose the reader if these lines reveal the form, and return the lines that it should read."""
        for position, line in enumerate(lines):
            if holds_message(line):
                self._reader = MessageReader()
                self._reader.time_parser.zone = self._zone
                return [line for line in lines if not line.startswith(("timestamp,type,", "received_at,"))]
            if self._unrecognised > MAX_PREAMBLE_LINES:
                continue
            header = None if line.startswith(("$", "\\")) else read_header(line)
            if header and not header.missing:
                self._reader = CsvReader(replace(header, zone=header.zone or self._zone))
                return lines[position + 1 :]
            if self._inherited and len(CsvReader(self._inherited).read([line]).reports):
                self._reader = CsvReader(self._inherited)
                return lines[position:]
            if _OF_TIMES.search(line):
                self._zone = find_zone(line) or self._zone
            self._incomplete_header = self._incomplete_header or header
            self._unrecognised += bool(header) or not _PREAMBLE.match(line)
        return []
