"""Logs in the forms that boats, OpenCPN, Signal K, gpsd and AIS-catcher write."""
# ruff: noqa: E501

import json
import logging
import math
import struct

import numpy as np
import pytest

from hullwatch.ais.parser import LogParser
from hullwatch.ais.reports import ERROR_S, TIME
from hullwatch.ais.status import ASSUMED_UTC
from made_ais import NOON, Sea, checked, encoded, iso, match, verdicts

SEA = Sea()
A = 244000001
SCENE = SEA.scene((0, 0), (-300, 0), (300, 0))
STATIC = encoded(type=5, mmsi=A, shipname="ANNA", to_bow=30, to_stern=10, ship_type=70)
OTHER = "$" + checked("IIMTW,16.8,C")


def clock(t):
    return iso(t)[11:].replace(":", "")


def rmc(t, status="A", talker="GP"):
    return "$" + checked(f"{talker}RMC,{clock(t)}.00,{status},5200.0,N,00400.0,E,0.0,0.0,060524,,,A")


def zda(t, year=2024):
    return "$" + checked(f"GPZDA,{clock(t)},06,05,{year},-02,00")


def sentences(t):
    return [*STATIC, SEA.sentence(A, 5 * t, 0, speed=9.7, course=90, heading=90)]


def decoded(t, scaled=True):
    (lon, lat), head = SEA.place(5 * t, 0), {"class": "AIS", "device": "stdin", "mmsi": A, "scaled": scaled}
    fix = {"lon": lon, "lat": lat, "speed": 9.7, "course": 90.0}
    if not scaled:
        fix = {"lon": round(lon * 600_000), "lat": round(lat * 600_000), "speed": 97, "course": 900}
    static = {"shipname": "ANNA", "shiptype": 70, "to_bow": 30, "to_stern": 10}
    return [
        json.dumps(head | {"type": 5} | static),
        json.dumps(head | {"type": 1, "turn": "nan", "heading": 511} | fix),
    ]


def caught(t, **time):
    head = {"class": "AIS", "device": "AIS-catcher", "channel": "A", **time, "mmsi": A}
    return [json.dumps(head | {"nmea": parts}) for parts in (sentences(t)[:2], sentences(t)[2:])]


def delta(t):
    lon, lat = SEA.place(5 * t, 0)
    values = {
        "": {"name": "ANNA"}, "design.aisShipType": {"id": 70, "name": "Cargo ship"}, "design.length": {"overall": 40},
        "navigation.position": {"longitude": lon, "latitude": lat}, "navigation.speedOverGround": 4.99,
        "navigation.courseOverGroundTrue": math.pi / 2,
    }  # fmt: skip
    update = {"timestamp": f"{iso(t)}.000Z", "values": [{"path": key, "value": value} for key, value in values.items()]}
    return json.dumps({"context": f"vessels.urn:mrn:imo:mmsi:{A}", "updates": [update]})


def pgns(t):
    lon, lat = (round(degrees * 1e7) for degrees in SEA.place(5 * t, 0))
    return [
        (129809, struct.pack("<BI20s", 24, A, b"ANNA".ljust(20, b"@"))),
        (129810, struct.pack("<BIB14sH10x", 24, A, 70, b"@" * 14, 400)),
        (129039, struct.pack("<BIiiBHH3xH3x", 18, A, lon, lat, 0, 15708, 499, 0xFFFF)),
    ]


def framed(pgn, data):
    return bytes([0x93, len(data) + 11, 4, *pgn.to_bytes(3, "little"), 255, 43, 0, 0, 0, 0, len(data), *data, 0x55])


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


MONITOR = "# timestamp_format: EPOCH_MILLIS\n# Created at: Mon May  6 14:00:00 2024\n \nreceived_at,protocol,source,msg_type,raw_data\n"
VDR = "timestamp,type,id,message\n"
FORMS = {
    "RMC": ("", lambda t: [rmc(t), OTHER, *sentences(t)]),
    "ZDA": ("", lambda t: [zda(t), "$" + checked("GPRMC,,A,5200.0,N,00400.0,E,0,0,230394,,W"), *sentences(t)]),
    "ZDA with a short year": ("", lambda t: [zda(t, 24), *sentences(t)]),
    "a second clock that is wrong": ("", lambda t: [zda(t), rmc(t + 3000, talker="EC"), *sentences(t)]),
    "OpenCPN's monitor": (MONITOR, lambda t: [f'{NOON + t}000,NMEA0183,TCP:10.0.0.1:10110,AIVDM,"{s}<0D><0A>"' for s in sentences(t)]),
    "OpenCPN's monitor, NMEA 2000": (MONITOR, lambda t: [f"{NOON + t}000,NMEA2000,can0,{n},{framed(n, d).hex(' ')} " for n, d in pgns(t)]),
    "OpenCPN's monitor, Signal K": (MONITOR, lambda t: [f'{NOON + t}000,SignalK,ws,"vessels.self",{quoted(delta(t))}']),
    "OpenCPN's VDR": (VDR, lambda t: [f'{iso(t)}.000Z,AIS,,"{s}"' for s in sentences(t)]),
    "OpenCPN's VDR in local time": (VDR, lambda t: [f'{iso(t + 7200)}.000Z,AIS,,"{s}"' for s in (rmc(t), *sentences(t))]),
    "OpenCPN's VDR, NMEA 2000": ("", lambda t: [rmc(t), *(f"$PCDIN,{n},{framed(n, d).hex().upper()}" for n, d in pgns(t)[::-1])]),
    "Signal K": ("", lambda t: [f"{NOON + t}000;N;{s}" for s in (OTHER, *sentences(t))]),
    "Signal K's deltas": ("", lambda t: [f"{NOON + t}000;I;{delta(t)}"]),
    "Signal K's stream": ("", lambda t: [delta(t)]),
    "Signal K, NMEA 2000": ("", lambda t: [f"{NOON + t}000;A;{iso(9999)}Z,4,{n},43,255,{len(d)},{d.hex(',')}" for n, d in pgns(t)]),
    "gpspipe -r -t": ("", lambda t: [f"{iso(t).replace('T', ' ')}: {s}" for s in ('{"class":"VERSION"}', *sentences(t))]),
    "gpspipe -w -uu": ("", lambda t: [f"{iso(t).replace('T', ' ')} {NOON + t}.000000: {s}" for s in decoded(t, False)]),
    "gpspipe -w": ("", lambda t: [json.dumps({"class": "TPV", "time": f"{iso(t)}.000Z"}), *decoded(t)]),
    "gpspipe -w | jq -cS": ("", lambda t: [json.dumps(json.loads(s), sort_keys=True) for s in FORMS["gpspipe -w"][1](t)]),
    "AIS-catcher's screen": ("", lambda t: [f"{s} ( MSG: 1, REPEAT: 0, MMSI: {A}, signalpower: -44.1, ppm: 0, timestamp: 20240506{clock(t)})" for s in sentences(t)]),
    "AIS-catcher's JSON": ("", lambda t: caught(t, rxuxtime=NOON + t + 0.25)),
    "AIS-catcher's older JSON": ("", lambda t: caught(t, rxtime=f"20240506{clock(t)}")),
    "AIS-catcher's tag blocks": ("", lambda t: [f"\\{checked(f's:s0,c:{NOON + t}.250000')}\\{s}" for s in sentences(t)]),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_each_programs_log(tmp_path, form):
    head, lines = FORMS[form]
    found = match(tmp_path / "log", head + "\n".join([*lines(-60), *lines(60)]) + "\n", SCENE)
    assert verdicts(found) == [A, "unmatched", "unmatched"]
    ship = found[0]
    assert (ship.vessel_name, ship.vessel_type, ship.ais_speed_kn, ship.ais_course_deg) == ("ANNA", "cargo", 9.7, 90)
    assert ship.ais_age_s == pytest.approx(60, abs=0.3) and "unreadable" not in found.scene.ais["skipped"]


@pytest.mark.parametrize("form", FORMS)
def test_damaged_lines_never_raise(form):
    random, lines = np.random.default_rng(0), FORMS[form][1](0)
    parser = LogParser()
    parser.read(lines)
    for line in lines * 150:
        start, end = sorted(random.integers(0, len(line) + 1, 2))
        parser.read(
            [line[:start] + random.choice(["", "9", '"', "null", "[]", "é", "-"]) + line[min(end, start + 9) :]]
        )
    assert len(parser.read(FORMS[form][1](5)).reports) == 1


@pytest.mark.parametrize("how", ["unplugged", "no fix", "repeating"])
def test_sentences_are_not_dated_by_a_clock_that_has_stopped(how):
    report = sentences(0)[-1]
    after = {"unplugged": [], "no fix": [rmc(3, "V")], "repeating": [rmc(2)]}[how]
    parser = LogParser()
    reports = parser.read([rmc(0), report, rmc(1), report, rmc(2), *[*after, report] * 100]).reports
    assert len(reports) <= 10 and parser.skipped["no_time"] >= 92


def test_a_slow_clock_makes_times_less_sure():
    reports = LogParser().read([rmc(0), *sentences(0)[-1:] * 20, rmc(60), *sentences(0)[-1:] * 20]).reports
    assert reports[[20, 30], TIME].tolist() == [NOON + 60] * 2 and reports[[20, 30], ERROR_S].tolist() == [0, 30]


def telling_the_time(mmsi, t, lon=4.0, type=1, sync=0):
    """A report whose radio state holds the hour and minute of UTC, `t` seconds after noon."""
    hour, minute = divmod((720 + t // 60) % 1440, 60)
    return encoded(type=type, mmsi=mmsi, lon=lon, lat=40, radio=sync << 17 | 1 << 14 | hour << 9 | minute << 2)[0]


def stamped(ahead_s, lines):
    return [f"{iso(t + ahead_s).replace('T', ' ')}: {line}" for t, line in lines]


@pytest.mark.parametrize(("hours", "lon"), [(0, 4), (0, -170), (2, 4), (5.75, 85), (-8, -122), (13, 175), (-10, -158)])
def test_the_zone_of_a_loggers_times_is_found_from_the_utc_that_vessels_transmit(tmp_path, hours, lon):
    lines = [(-60, sentence) for sentence in sentences(-60)]
    lines += [(-50, telling_the_time(A + 1, 7000, lon)), (-1, telling_the_time(A + 2, -1, lon))]
    lines += [(0, telling_the_time(2190047, -1, lon, type=4)), *((60, sentence) for sentence in sentences(60))]
    found = match(tmp_path / "log", "\n".join(stamped(round(3600 * hours), lines)) + "\n", SCENE)
    assert found[0].mmsi == A and found[0].ais_age_s == 60 and ASSUMED_UTC not in found.scene.assumed


def test_a_logger_that_leaves_summer_time_is_followed():
    parser = LogParser()
    for ahead_s, start in ((7200, 0), (3600, 600)):
        times = range(start, start + 200, 10)
        reports = parser.read(stamped(ahead_s, [(t, telling_the_time(A + t % 200, t)) for t in times])).reports
        assert list(reports[5:, 0] - NOON) == list(times[5:])


def test_one_vessel_or_those_without_utc_of_their_own_do_not_set_the_zone():
    lines = [(0, telling_the_time(A, 0))] * 5 + [(0, telling_the_time(A + n, 0, sync=1)) for n in (1, 2, 3)]
    parser = LogParser()
    assert set(parser.read(stamped(3600, lines)).reports[:, 0]) == {NOON + 3600} and parser.assumes_utc


@pytest.mark.parametrize("form", FORMS)
def test_only_a_time_whose_zone_is_unknown_is_an_assumption(form):
    parser = LogParser()
    parser.read([*FORMS[form][0].splitlines(), *FORMS[form][1](0)])
    assert parser.assumes_utc == (form in ("gpspipe -r -t", "gpspipe -w -uu"))


@pytest.mark.parametrize(
    ("head", "assumed"),
    [("time", True), ("time (UTC)", False), ("BaseDateTime", False), ("# times in UTC\ntime", False)],
)
def test_a_table_with_no_zone_says_so_in_the_result_and_the_log(tmp_path, caplog, monkeypatch, head, assumed):
    monkeypatch.setattr(logging.getLogger("hullwatch"), "propagate", True)
    found = match(tmp_path / "log", f"{head},mmsi,lon,lat\n{iso(0)},{A},{'{},{}'.format(*SEA.place(0, 0))}\n", SCENE)
    assert found[0].mmsi == A and (ASSUMED_UTC in found.scene.assumed) == (ASSUMED_UTC in caplog.text) == assumed
