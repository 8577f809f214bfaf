"""Logs with a message to a line, as receivers, decoders and plotters write them: NMEA 0183, NMEA 2000 or JSON.

One log may mix them. A message has no date of its own, so it is timed by what the logger wrote beside it, or else by
the GPS sentences around it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from functools import reduce
from operator import xor

import orjson

from hullwatch.ais.clock import GpsClock, TransmittedZone, gps_position, gps_time
from hullwatch.ais.json_messages import MALFORMED, decode_delta, decode_gpsd
from hullwatch.ais.payloads import decode_payload, decode_pgn, transmitted_time
from hullwatch.ais.reports import TIME, Batch, Message, Reader

_SENTENCE = re.compile(r"[!$]([A-Z]{2}VD[MO],([1-9]),([1-9]),(\w?,\w?),([0-W`-w]*),[0-5])\*([0-9A-Fa-f]{2})", re.ASCII)
_TAG_BLOCK = re.compile(r"\\([ -)+-\[\]-~]+)(?:\*([0-9A-Fa-f]{2}))?\\")
_TAG_TIME = re.compile(r"(?:^|,)c:([^,]+)")
_TAG_GROUP = re.compile(r"(?:^|,)(?:g:(\d+)-\d+-|(\d+)G\d+:)(\w+)")
_GATEHOUSE = re.compile(r"\$(PGHP,1,(\d{4}),(\d\d?),(\d\d?),(\d\d?),(\d\d?),(\d\d?),(\d{1,3}),[^*]*)\*([0-9A-Fa-f]{2})")
_OTHER_SENTENCE = re.compile(r"[!$](?!..VD[MO]|PGHP,1)[A-Z][A-Z\d]{3,7},")
_GPS = re.compile(r"\$((..(?:RMC|ZDA)),[ -)+-~]*)\*([0-9A-Fa-f]{2})")
_JSON = re.compile(r'[{,]\s*""?(class|context|updates)""?\s*:')
# NMEA 2000 as Signal K and canboat write it, after a time: priority, PGN, source, destination, length and bytes.
_PLAIN_PGN = re.compile(r",\d,(\d{5,6}),\d{1,3},\d{1,3},\d{1,3},((?:[0-9a-fA-F]{2},?)+)\s*$")
# OpenCPN writes each with Actisense's header before it.
_FRAMED_PGN = re.compile(r"(?:,NMEA2000,.*,|\$PCDIN,\d+,)((?:[0-9a-fA-F]{2} ?){14,})\s*$")
_FRAME_HEADER, _FRAME_PGN = 13, slice(3, 6)
_OF_AIS_CATCHER = "( MSG: "  # its times have no zone, and are UTC
MAX_PENDING = 256
PARTS_WITHIN_S = 10


def holds_message(line: str) -> bool:
    return any(form.search(line) for form in (_SENTENCE, _GATEHOUSE, _GPS, _JSON, _PLAIN_PGN, _FRAMED_PGN))


class MessageReader(Reader):
    time_advice = (
        "log each sentence with a tag block (\\c:...\\) or with the date and time beside it, "
        "or log a GPS's RMC or ZDA sentences with them"
    )
    line_advice = "each sentence and tag block must be whole, with a right checksum"

    def __init__(self) -> None:
        super().__init__()
        self._arrival_s: float | None = None
        self._clock, self._transmitted = GpsClock(), TransmittedZone()
        self._stamp_s: float | None = None  # the logger's timestamp on this line, as it is written
        self._unzoned: list[int] = []  # the places in `_rows` of those that were stamped before the zone was known
        self.own_fix = (-math.inf, 0.0, 0.0)  # of a live feed: when it arrived, and the longitude and latitude
        self._announced: float | None = None  # a time on a line of its own, which applies to the next sentence only
        self._groups: dict[str, float] = {}
        self._waiting: dict[tuple[str | None, str, str], tuple[float | None, list[str]]] = {}

    def read_live(self, arrivals: Iterable[tuple[float, str]]) -> Batch:
        """Read lines, each with the time at which it arrived. That dates the messages that bring no time."""
        for arrival_s, line in arrivals:
            self._arrival_s = arrival_s
            self._parse([line])
        return self.read([])

    def _parse(self, lines: Iterable[str]) -> None:
        for line in lines:
            announced, self._announced, self._stamp_s = self._announced, None, None
            if "{" in line and _JSON.search(line):
                self._json(line)
            elif found := _SENTENCE.search(line):
                self._sentence(found, announced)
            else:
                self._announced = self._other(line.strip(), announced)

    def read(self, lines: Iterable[str]) -> Batch:
        batch = super().read(lines)
        self._unzoned.clear()
        return batch

    @property
    def _zone_s(self) -> float | None:
        return self._transmitted.zone_s if self._clock.zone_s is None else self._clock.zone_s

    def _apply_zone(self) -> None:
        """Put right the reports of this batch that came before the zone showed."""
        if (zone_s := self._zone_s) is not None:
            for place in self._unzoned:
                self._rows[place] -= zone_s
            self._unzoned.clear()
            self.assumes_utc = False

    def _sentence(self, found: re.Match[str], announced: float | None) -> None:
        body, parts, part, sequence, payload, checksum = found.groups()
        valid, time, group = self._metadata(found.string[: found.start()], found.string[found.end() :])
        if not (valid and _checksum_ok(body, checksum)):
            self.skipped["bad_checksum"] += 1
        elif parts == "1":
            self._dated(message := decode_payload(payload), time or announced)
            if self._stamp_s and (transmitted := transmitted_time(payload)):
                self._transmitted.vote(self._stamp_s, *transmitted)
                self._apply_zone()
            if body[4] == "O" and isinstance(message, Message) and message.fix:
                self._own(message.fix[:2])
        elif whole := self._assemble((group, sequence, parts), int(part), time or announced, payload):
            self._dated(decode_payload(whole[1]), whole[0])

    def _json(self, line: str) -> None:
        start, end = line.index("{"), line.rfind("}") + 1
        before, text = line[:start], line[start:end]
        try:
            fields = orjson.loads(text.replace('""', '"') if text.startswith('{""') else text)  # it is a CSV's cell
            if "updates" in fields:
                for message, timestamp in decode_delta(fields):
                    self._dated(message, self._stamp(before) or self.time_parser.read(timestamp))
            elif fields.get("class") == "AIS":
                received = self.time_parser.read(str(fields.get("rxuxtime") or fields.get("rxtime")))
                time = received or self._stamp(before)
                if "nmea" not in fields:
                    self._dated(decode_gpsd(fields), time)
                for sentence in fields.get("nmea", ()):
                    self._announced = time
                    self._parse([sentence])
            else:
                if fields.get("class") == "TPV":
                    self._tick(str(fields.get("device")), fields.get("time"), before)
                self.skipped["other_message"] += 1
        except MALFORMED:
            self.skipped["unreadable"] += 1

    def _other(self, text: str, announced: float | None) -> float | None:
        """Handle a line with no AIS sentence, and return any time that applies to the next sentence."""
        if not text or text[0] == "#":
            return announced
        if found := _GATEHOUSE.search(text):
            if _checksum_ok(found[1], found[9]):
                return self.time_parser.read("{}-{}-{} {}:{:0>2}:{:0>2}.{:0>3}Z".format(*found.groups()[1:8]))
            self.skipped["bad_checksum"] += 1
        elif _TAG_BLOCK.fullmatch(text):
            return self._metadata(text, "")[1]
        elif found := _PLAIN_PGN.search(text):
            # Signal K puts its own time first. The gateway's, which follows, may be that of a recording.
            time = self._stamp(text[: found.start()].partition(";A;")[0])
            self._dated(decode_pgn(int(found[1]), bytes.fromhex(found[2].replace(",", ""))), time)
        elif found := _FRAMED_PGN.search(text):
            frame = bytes.fromhex(found[1])
            message = decode_pgn(int.from_bytes(frame[_FRAME_PGN], "little"), frame[_FRAME_HEADER:])
            self._dated(message, self._stamp(text[: found.start()]))
        elif found := _OTHER_SENTENCE.search(text):
            if text[0] == "\\":
                self._metadata(text[: found.start()], "")  # it may open a group
            if (gps := _GPS.match(text, found.start())) and _checksum_ok(gps[1], gps[3]):
                self._tick(gps[2], gps_time(gps[1]), text[: found.start()])
                self._own(gps_position(gps[1]) if self._arrival_s else None)
            self.skipped["other_message"] += 1
        else:
            self.skipped["unreadable"] += 1
        return None

    def _metadata(self, before: str, after: str) -> tuple[bool, float | None, str | None]:
        """Parse the text around a sentence. Returns whether its tag blocks are valid, its time, and its group."""
        time = group = None
        if "\\" in before:
            for tags, checksum in _TAG_BLOCK.findall(before):
                if checksum and not _checksum_ok(tags, checksum):
                    return False, None, None
                if found := _TAG_TIME.search(tags):
                    time = self.time_parser.read(found[1])
                if ("g:" in tags or "G" in tags) and (found := _TAG_GROUP.search(tags)):
                    group = found[3]
                    if int(found[1] or found[2]) == 1:
                        self._groups.pop(group, None)  # group numbers are reused
            if group and time:
                self._groups[group] = time
                if len(self._groups) > MAX_PENDING:
                    del self._groups[next(iter(self._groups))]
            elif group:
                time = self._groups.get(group)
            if time:
                return True, time, group
            before = _TAG_BLOCK.sub("", before)
        return True, self._stamp(before) or self._stamp(after), group

    def _stamp(self, text: str) -> float | None:
        """The logger's own timestamp in some text beside a message."""
        time = self.time_parser.read(text) if len(text) >= 10 else None
        if not time:
            return None
        self._stamp_s = time
        if self.time_parser.took_utc and self._zone_s is None and _OF_AIS_CATCHER not in text:
            self.assumes_utc = True
        return time - (self._zone_s or 0)

    def _dated(self, message: Message | str, time: float | None) -> None:
        place = len(self._rows)
        if time or self._arrival_s:
            self._add(message, time or self._arrival_s)
        else:
            self._add(message, *self._clock.date())
        if self._stamp_s and self._zone_s is None and len(self._rows) > place:
            self._unzoned.append(place + TIME)

    def _tick(self, source: str, gps: str | None, before: str) -> None:
        self._clock.tick(source, self.time_parser.read(gps) if gps else None, self.time_parser.read(before))
        self._apply_zone()

    def _own(self, lonlat: tuple[float, float] | None) -> None:
        if self._arrival_s and lonlat and any(lonlat) and abs(lonlat[0]) <= 180 and abs(lonlat[1]) <= 90:
            self.own_fix = (self._arrival_s, *lonlat)

    def _assemble(
        self, key: tuple[str | None, str, str], part: int, time: float | None, payload: str
    ) -> tuple[float | None, str] | None:
        """The time and payload of a message, once its last part is in."""
        started, payloads = self._waiting.pop(key, (None, []))
        if part != len(payloads) + 1 or (time and started and abs(time - started) > PARTS_WITHIN_S):
            self.skipped["incomplete"] += len(payloads) + (part != 1)
            if part != 1:
                return None
            started, payloads = None, []
        payloads.append(payload)
        if part == int(key[2]):
            return started or time, "".join(payloads)
        self._waiting[key] = started or time, payloads
        if len(self._waiting) > MAX_PENDING:
            self.skipped["incomplete"] += len(self._waiting.pop(next(iter(self._waiting)))[1])
        return None


def _checksum_ok(text: str, checksum: str) -> bool:
    return reduce(xor, text.encode()) == int(checksum, 16)
