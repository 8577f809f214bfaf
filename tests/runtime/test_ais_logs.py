"""The forms that a log comes in, and the dirt in it."""

import bz2
import gzip
import lzma
import os
import re
import zipfile

import numpy as np
import pyais
import pytest

from hullwatch.ais import AisLog, log_file
from hullwatch.ais.parser import LogParser
from hullwatch.ais.payloads import decode_payload
from hullwatch.errors import InputError
from hullwatch.log_times import TimeParser
from made_ais import HEADER, NOON, Sea, checked, encoded, iso, match, tagged, timed, verdicts

SEA = Sea()
A, B = 244000001, 244000002
SCENE = SEA.scene((0, 0), (-300, 0), (300, 0))
RIGHT = [A, "unmatched", "unmatched"]
# Only the right times put the vessel on the first hull.
LEGS = [(-60, SEA.sentence(A, -300, 0, heading=90)), (60, SEA.sentence(A, 300, 0, heading=90))]
ROWS = SEA.row(A, -60, -300, 0, name="ANNA") + SEA.row(A, 60, 300, 0)
STATIC = encoded(type=5, mmsi=A, shipname="ANNA MARIA", to_bow=30, to_stern=12)
DANISH = (
    "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,Navigational status,ROT,SOG,COG,Heading,IMO,Callsign,Name,"
    "Ship type,Cargo type,Width,Length,Type of position fixing device,Draught,Destination,ETA,Data source type\n"
)
OLD_US = (
    "MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading,VesselName,IMO,CallSign,VesselType,Status,Length,Width,Draft,Cargo,"
    "TransceiverClass\n"
)
NEW_US = (
    "mmsi,base_date_time,longitude,latitude,sog,cog,heading,vessel_name,imo,call_sign,vessel_type,status,length,width,"
    "draft,cargo,transceiver\n"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ais.log"


def gatehouse(after_s):
    return "$" + checked(f"PGHP,1,2024,5,6,{12 + after_s // 3600},{after_s // 60 % 60},0,0,219,2,,1,09")


FORMS = {
    "tag block": lambda t, s: tagged(f"s:r1,c:{NOON + t}", s),
    "milliseconds": lambda t, s: tagged(f"c:{NOON + t}000,s:r1", s),
    "group": lambda t, s: tagged(f"g:1-2-7,c:{NOON + t}", "$ARVSI,r1,,0,,,*00") + "\n" + tagged("g:2-2-7", s),
    "tag block alone": lambda t, s: tagged(f"c:{NOON + t}", "\n" + s),
    "gatehouse": lambda t, s: f"{gatehouse(t)}\r\n{s}\r",
    "epoch before": lambda t, s: f"{NOON + t}.25 {s}",
    "epoch after": lambda t, s: f"{s},d-119,S0513,r003669945,{NOON + t}",
    "iso before": lambda t, s: f"{iso(t)}Z\t{s}",
    "iso in brackets": lambda t, s: f"[{iso(t).replace('T', ' ')},000] {s}",
    "iso after": lambda t, s: f"{s};{iso(t + 7200)}+02:00",
    "quoted": lambda t, s: f'{iso(t)},"{s}"',
    "another talker": lambda t, s: f"{NOON + t},!{checked('BS' + s[3:-3])}",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_time_a_sentence(path, form):
    found = match(path, "\n".join(FORMS[form](*leg) for leg in LEGS), SCENE)
    assert verdicts(found) == RIGHT
    assert (found.scene.ais["first"], found.scene.ais["last"]) == ("2024-05-06T11:59:00Z", "2024-05-06T12:01:00Z")


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-20T12:00:00", "2024/05/20 12:00", "2024-05-20 07:00:00-0500", "2024-05-20 12:00:00.000 UTC",
        "20/05/2024 12:00:00", "5/20/2024 12:00:00 PM", "20.05.24 12:00", "20-May-2024 12:00", "May 20, 2024 12:00 pm",
        "20240520120000", "20240520T120000Z", "1716206400", "1716206400000", "1716206400000000000",
    ],
)  # fmt: skip
def test_ways_to_write_a_time(text):
    assert TimeParser().read(text) == 1716206400


@pytest.mark.parametrize(
    "text", ["", "2024-05-20", "2024-02-30 12:00", "171620640", "2024-05-20 12:00 CEST", "45432.5"]
)
def test_what_is_no_time(text):
    assert TimeParser().read(text) is None


ZONED = [
    "2024-05-20 14:00:00 Europe/Oslo", "2024-05-20T14:00:00[europe/oslo]", "2024-05-20 09:00 (America/Sao_Paulo)",
    "May 20, 2024 2:00 p.m. UTC+2", "2024-05-20 12:00 P.M.", "2024-05-20 14:00 +02:00 (CEST)",
    "2024-05-20 17:30 GMT+5:30", "Mon, 20 May 2024 12:00:00 GMT", "2024-05-20 07:00 UTC\u221205",
]  # fmt: skip


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("text", ZONED)
def test_zones_and_halves_of_the_day_are_read(text, whole):
    assert TimeParser().read(text, whole) == 1716206400


@pytest.mark.parametrize(
    "suffix", [" SAST", " LT", " (local)", " Mars/Olympus", " Europe/Atlantis", " MESZ", " A", " 下午"]
)
@pytest.mark.parametrize("form", ["csv", "nmea"])
def test_text_after_a_time_that_is_not_understood_is_refused(path, form, suffix):
    row, sentence = ROWS.replace(iso(-60), iso(-60) + suffix), f"{iso(0)}{suffix} {LEGS[0][1]}\n"
    path.write_text(HEADER + row if form == "csv" else sentence + timed(LEGS[1][1]))
    with pytest.raises(InputError, match="does not give their offset"):
        AisLog(path)


def test_the_hour_that_comes_twice_is_no_time():
    assert TimeParser().read("2024-10-27 02:30 Europe/Oslo") is None


@pytest.mark.parametrize(
    ("head", "cell"),
    [
        ("Timestamp (UTC+2)", ""), ("Time [Europe/Oslo]", ""), ("timestamp_utc+02:00", ""), ("Time +0200", ""),
        ("Local time (GMT+2)", ""), ("Time,Time zone", ",+02:00"), ("Time (CEST)", "+02:00"),
        ("All times are UTC+2\nTime (yyyy-mm-dd hh:mm:ss)", ""),
    ],
)  # fmt: skip
def test_a_zone_in_the_header_the_title_or_a_column_is_applied(path, head, cell):
    rows = (f"{iso(t + 7200)}{cell},{A},{lon},{lat}\n" for t in (-60, 60) for lon, lat in [SEA.place(5 * t, 0)])
    assert verdicts(match(path, f"{head},mmsi,lon,lat\n{''.join(rows)}", SCENE)) == RIGHT


@pytest.mark.parametrize("head", ["Time (CET)", "Local time", "time_local", "Time (ship)", "Times in SAST\nTime"])
def test_a_header_with_a_zone_that_is_not_understood_is_refused(path, head):
    path.write_text(f"{head},mmsi,lon,lat\n{iso(0)},{A},4,52\n")
    with pytest.raises(InputError, match="does not give their offset"):
        AisLog(path)


def test_positions_decode_as_pyais_decodes_them():
    random = np.random.default_rng(0)
    for kind in (1, 2, 3, 18, 19, 27) * 30:
        lon, lat, speed, course, heading = random.uniform((-180, -90, 0, 0, 0), (180, 90, 62, 359, 359)).tolist()
        mmsi = int(random.integers(1, 10**9))
        (line,) = encoded(type=kind, mmsi=mmsi, lon=lon, lat=lat, speed=speed, course=course, heading=int(heading))
        ours, theirs = decode_payload(line.split(",")[5]), pyais.decode(line)
        fix = theirs.lon, theirs.lat, theirs.speed, theirs.course, getattr(theirs, "heading", np.nan)
        assert (ours.mmsi, ours.fix) == (mmsi, pytest.approx(fix, abs=1e-6, nan_ok=True))


def test_the_signed_courses_of_us_files_are_mended(path):
    text = HEADER + SEA.row(A, -60, 300, 0, 9.7, 270 - 409.6)
    (ship, *_) = found = match(path, text, SCENE)
    assert verdicts(found) == RIGHT and ship.ais_course_deg == 270


@pytest.mark.parametrize(
    ("cell", "word"),
    [("70", "cargo"), ("84.0", "tanker"), ("Tug", "tug"), ("HSC", "high_speed"), ("Undefined", None), ("0", None)],
)
def test_a_vessels_type_is_a_code_or_a_word(path, cell, word):
    assert match(path, f"mmsi,time,lat,lon,Ship type\n{A},{NOON},52,4,{cell}\n", SCENE)[0].vessel_type == word


@pytest.mark.parametrize("type", [1, 2, 3, 18, 19, 27])
def test_each_kind_of_position_report(path, type):
    assert verdicts(match(path, timed(SEA.sentence(A, 0, 0, type)), SEA.scene((0, 0, 300), (900, 0))))[0] == A


def test_particulars_come_in_parts_and_from_hours_away(path):
    other = encoded(type=5, mmsi=B + 1, shipname="OTHER")
    lines = [
        tagged(f"g:1-2-1,c:{NOON - 30000}", STATIC[0]), tagged("g:1-2-2", other[0]),
        tagged("g:2-2-1", STATIC[1]), tagged("g:2-2-2", other[1]),
        *encoded(type=24, mmsi=B, partno=0, shipname="PUFFIN"), *encoded(type=24, mmsi=B, partno=1, to_bow=9),
    ]  # fmt: skip
    text = "\n".join(lines) + "\n" + timed(SEA.sentence(A, 0, 0)) + timed(SEA.sentence(B, 500, 0, 18))
    found = match(path, text, SEA.scene())
    assert [(vessel.vessel_name, vessel.length_m) for vessel in found.unseen] == [("ANNA MARIA", 42), ("PUFFIN", 9)]
    assert found.scene.ais["skipped"] == {}


def test_dirty_sentences_are_skipped_and_counted(path):
    good = SEA.sentence(B, 300, 0)
    dirt = [
        timed(good[:-2] + "00"), timed(good).replace("c:17", "c:16"), good[:25] + "\n", "\0\x1b junk\n", good + "\n",
        timed("!" + checked("AIVDM,1,1,,A,13u,0")), timed(STATIC[1]),
        timed(encoded(type=1, mmsi=B, lon=181, lat=91)[0]),
        timed(encoded(type=8, mmsi=B)[0]), "$GPGGA,1*00\n", "\n", "# a comment\n",
        *(timed(SEA.sentence(B, 300, 0, type)) for type in (4, 9, 21)), timed(SEA.sentence(970123456, 300, 0)),
    ]  # fmt: skip
    last = timed(SEA.sentence(A, 300, 0, heading=511, speed=102.3, course=360), 60)
    found = match(path, timed(LEGS[0][1], -60) + "".join(dirt) + last, SCENE)
    assert verdicts(found) == RIGHT and not found.unseen
    assert found.scene.ais["without_heading"] == 1
    assert found.scene.ais["skipped"] == {
        "bad_checksum": 2, "unreadable": 3, "no_time": 1, "incomplete": 1, "no_position": 1, "other_message": 2,
        "not_a_vessel": 4,
    }  # fmt: skip


def test_real_sentences(data, path):
    lines = (data / "ais/nmea_data_sample.txt").read_text().splitlines()
    messages = [pyais.decode(line) for line in lines if re.match(r"!AIVDM,1,1,,.,[123BC].{27}", line)]
    placed = {(message.mmsi, message.lon, message.lat) for message in messages if abs(message.lat) <= 90}
    reports = LogParser().read([f"{NOON} {line}" for line in lines]).reports
    assert {(mmsi, round(lon, 6), round(lat, 6)) for mmsi, lon, lat in reports[:, 1:4].tolist()} == placed
    assert len(placed) > 100
    with pytest.raises(InputError, match="no times"):
        AisLog(data / "ais/nmea_data_sample.txt")
    with AisLog(data / "ais/gatehouse.nmea") as log:
        scene = Sea(-122.765622, 48.177737).scene((0, 0), time="2008-05-09T00:00:00Z")
        assert verdicts(log.match(scene)) == [367309370]


TABLES = {
    "old US": (OLD_US, '{mmsi},{iso},{lat},{lon},9.7,-196.3,511.0,"ANNA",,,70,0,40,7,,,A'),
    "new US": (NEW_US, "{mmsi},{day} {clock},{lon},{lat},9.7,90,,ANNA,,,70,0,40,7,,,A"),
    "Danish": (DANISH, "06/05/2024 {clock},Class A,{mmsi},{lat},{lon},Moored,,,,,Unknown,,ANNA,,,7,40,GPS,,,,AIS"),
    "titled": ('\ufeffAIS positions, May\n,,\n\n"Lat (deg)", LON , Time (UTC),Mmsi,Name\n,,,,\n',
               "{lat}, {lon}, {iso},{mmsi},ANNA"),
    "semicolons": ("sep=;\nMMSI;Date;Time;Latitude;Longitude;Name;;\r",
                   "{mmsi};06.05.2024;{clock};{lat_};{lon_};ANNA\r"),
    "tabs": ("name\tmmsi\ttimestamp\tlat\tlon\n", "ANNA\t{mmsi}.0\t{epoch}\t{lat}\t{lon}"),
    "quoted commas": ("name,mmsi,time,lat,lon\n", 'ANNA,{mmsi},{iso},"{lat_}","{lon_}"'),
    "spreadsheet": ("mmsi;time;lat;lon;name\n", "244.000.001;{day}\xa0{clock};{lat_};{lon_};\xa0ANNA\0"),
    "joined files": (OLD_US + NEW_US, "{mmsi},{iso},{lon},{lat},9.7,90,,ANNA,,,70,0,40,7,,,A"),
}  # fmt: skip


@pytest.mark.parametrize("form", TABLES)
def test_each_kind_of_table(path, form):
    header, row = TABLES[form]
    rows = []
    for after_s in (60, -60):
        lon, lat = map(str, SEA.place(5 * after_s, 0))
        day, clock = iso(after_s).split("T")
        commas = {"lon_": lon.replace(".", ","), "lat_": lat.replace(".", ",")}
        rows.append(
            row.format(mmsi=A, iso=iso(after_s), day=day, clock=clock, epoch=NOON + after_s, lon=lon, lat=lat, **commas)
        )
    found = match(path, header + "\n".join(rows), SCENE)
    assert verdicts(found) == RIGHT
    assert (found[0].vessel_name, found.scene.ais["skipped"]) == ("ANNA", {})


def test_dirty_rows_are_skipped_and_counted(path):
    dirt = [
        f'{B},"{iso(0)},52,4,,,,,\n', f"{B},{iso(0)},52,4\n", f"2.44E+08,{iso(0)},52,4,,,,,\n",
        f"{B},{iso(0)},52,0,4,0,,,,,40\n", f"{B},{iso(0)},91,181,,,,,\n", f"{B},{iso(0)},nan,inf,,,,,\n",
        f"{B},{iso(0)},,,,,,,\n", f"{B},never,52,4,,,,,\n",
        *(SEA.row(mmsi, 0, 300, 0) for mmsi in ("002442000", 992441234, 111244501)),
    ]  # fmt: skip
    found = match(path, HEADER + "".join(dirt) + ROWS, SCENE)
    assert verdicts(found) == RIGHT
    assert found.scene.ais["skipped"] == {"unreadable": 4, "no_position": 3, "no_time": 1, "not_a_vessel": 3}


@pytest.mark.parametrize("kind", ["Base Station", "AtoN", "SAR Airborne"])
def test_the_danish_kind_of_station_is_heeded(path, kind):
    found = match(path, DANISH + f"06/05/2024 12:00:00,{kind},{A},52,4,,,,,,,,,,,,,,,,,AIS\n", SEA.scene((0, 0)))
    assert verdicts(found) == ["no_data"]


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_logs_are_read_and_cut_ones_refused(tmp_path, extension):
    path, text = tmp_path / f"ais.csv.{extension}", (HEADER + ROWS).encode()
    if extension == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("README.txt", "AIS")
            archive.writestr("day.csv", text)
    else:
        path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma, "zst": log_file.zstd}[extension].compress(text))
    with AisLog(path) as log:
        assert verdicts(log.match(SCENE)) == verdicts(log.match(SCENE)) == RIGHT
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        AisLog(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Dear harbour master,\n", "neither"),
        ('{"type": "FeatureCollection"}', "neither"),
        ("MMSI,LAT,LON\n244000001,52,4\n", "no column for time"),
        (LEGS[0][1] + "\n", "no times"),
        (HEADER + f"{A},noon,52,4,,,,,\n", "no times"),
        (HEADER + f"{A},06/05/2024 12:00,52,4,,,,,\n", "'06/05/2024 12:00'"),
        (HEADER + f"{A},05/05/2024 12:00,52,4,,,,,\n{A},06/05/2024 12:00,52,4,,,,,\n", "day and month"),
        (HEADER + f"{A},{iso(0)},52 10.5N,4 3.2E,,,,,\n" * 2, "decimal degrees"),
    ],
)
def test_what_is_no_use_is_refused_with_its_cause(path, text, cause):
    path.write_text(text)
    handles = len(os.listdir("/dev/fd"))
    with pytest.raises(InputError, match=re.escape(cause)):
        AisLog(path)
    assert len(os.listdir("/dev/fd")) == handles


def test_a_missing_file_and_a_folder_are_refused(path):
    with pytest.raises(InputError, match="No such file"):
        AisLog(path)
    with pytest.raises(InputError, match="folder"):
        AisLog(path.parent)


def test_sentences_that_a_spreadsheet_has_split_are_refused(path):
    path.write_text("".join(timed(line, t) for t, line in LEGS).replace(",", ";"))
    with pytest.raises(InputError, match="neither AIS messages"):
        AisLog(path)
