"""GeoJSON, CSV and KML, and the conversion of ships to features that they share with GeoPackage."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.outputs.text import cell, to_json, unicode
from hullwatch.outputs.writer import StreamWriter
from hullwatch.results import PROPERTIES, Detection, Ship

SHIPS_AT_ONCE = 2048
TEXT_FIELDS = ("id", "source", "time", "frame", "size_class", "quad", "ais_status", "vessel_name", "vessel_type")
INTEGER_FIELDS = ("mmsi", "video_frame", "track_id")
"""In formats with typed columns, every other property is a real number."""
UNTRUSTED_FIELDS = ("id", "source", "vessel_name")
"""The properties that hold a file's or a vessel's name, which may contain any character."""

_values = attrgetter(*PROPERTIES)

# Without this, GDAL and the programs built on it take pixels for degrees.
PIXEL_CRS = {"type": "name", "properties": {"name": 'LOCAL_CS["Image pixels, y down",UNIT["pixel",1]]'}}
# A placemark's balloon is rendered as HTML, so it leaves out the untrusted fields.
KML_BALLOON = "&lt;br&gt;".join(
    f"{name}: $[ship/{name}]" for name in PROPERTIES if name not in (*UNTRUSTED_FIELDS, "quad")
)
KML_HEAD = f"""<?xml version="1.0" encoding="UTF-8"?>
<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>ships</name>
<Style id="hull"><LineStyle><color>ff00d6ff</color><width>2</width></LineStyle>\
<PolyStyle><color>4000d6ff</color></PolyStyle><BalloonStyle><text>{KML_BALLOON}</text></BalloonStyle></Style>
"""
_XML_SPECIAL = re.compile("[&<>\x00-\x1f\ufffe\uffff]")


class GeoJsonWriter(StreamWriter):
    """RFC 7946, with one feature to a line."""

    holds_record = True

    def __init__(self, path: Path, frame: str) -> None:
        super().__init__(path, frame)
        head = {"type": "FeatureCollection", "frame": frame, **({"crs": PIXEL_CRS} if frame == "pixel" else {})}
        self.file.write(to_json(head)[:-1] + ',"features":[')
        self._separator = "\n"

    def add(self, detection: Detection) -> None:
        for properties, rings in features(detection.ships):
            if len(rings) == 1:
                geometry: dict[str, Any] = {"type": "Polygon", "coordinates": rings}
            else:
                geometry = {"type": "MultiPolygon", "coordinates": [[ring] for ring in rings]}
            feature = {"type": "Feature", "id": properties["id"], "properties": properties, "geometry": geometry}
            self.file.write(self._separator + to_json(feature))
            self._separator = ",\n"

    def finish(self, record: Mapping[str, Any]) -> None:
        self.file.write("\n]," + to_json(record, indent=True)[1:] + "\n")


class CsvWriter(StreamWriter):
    def __init__(self, path: Path, frame: str) -> None:
        super().__init__(path, frame)
        self._table = csv.writer(self.file)
        self._table.writerow([*PROPERTIES, "WKT"])  # GDAL and QGIS take a column of this name for the geometry

    def add(self, detection: Detection) -> None:
        for properties, rings in features(detection.ships):
            row = flatten(properties)
            row |= {name: cell(row[name]) for name in UNTRUSTED_FIELDS if row[name]}
            self._table.writerow([*row.values(), wkt(rings)])


class KmlWriter(StreamWriter):
    """KML 2.2 knows only degrees, so a ship in pixels is a placemark without geometry, with its outline in a field."""

    def __init__(self, path: Path, frame: str) -> None:
        super().__init__(path, frame)
        kinds = {
            name: "string" if name in TEXT_FIELDS else "int" if name in INTEGER_FIELDS else "double"
            for name in PROPERTIES
        }
        if frame == "pixel":
            kinds["outline_px"] = "string"
            self.notes.append(
                "KML cannot place a scene that has no georeferencing: its ships are listed, but will not show on a map."
            )
        fields = "".join(f'<SimpleField name="{name}" type="{kind}"/>' for name, kind in kinds.items())
        self.file.write(f'{KML_HEAD}<Schema name="ship" id="ship">{fields}</Schema>\n')

    def add(self, detection: Detection) -> None:
        for properties, rings in features(detection.ships):
            fields = flatten(properties)
            fields |= {name: _xml_escape(fields[name]) for name in UNTRUSTED_FIELDS if fields[name]}
            if self.frame == "pixel":
                fields["outline_px"] = wkt(rings)
            name = f"{fields['length_px']:.0f} px" if fields["length_m"] is None else f"{fields['length_m']:.0f} m"
            when = f"<TimeStamp><when>{fields['time']}</when></TimeStamp>" if fields["time"] else ""
            data = "".join(
                f'<SimpleData name="{key}">{value}</SimpleData>' for key, value in fields.items() if value is not None
            )
            self.file.write(
                f"<Placemark><name>{name}</name>{when}<styleUrl>#hull</styleUrl>"
                f'<ExtendedData><SchemaData schemaUrl="#ship">{data}</SchemaData></ExtendedData>'
                f"{'' if self.frame == 'pixel' else _kml_geometry(rings)}</Placemark>\n"
            )

    def finish(self, record: Mapping[str, Any]) -> None:
        self.file.write("</Document></kml>\n")


def _xml_escape(text: str) -> str:
    """XML 1.0 forbids most control characters even as references, so those become backslash escapes."""
    return _XML_SPECIAL.sub(
        lambda found: f"&#{ord(found[0])};" if found[0] in "&<>\t\n\r" else ascii(found[0])[1:-1], text
    )


def _kml_geometry(rings: Sequence[np.ndarray]) -> str:
    polygons = "".join(
        f"<Polygon><outerBoundaryIs><LinearRing><coordinates>{point_list(ring, ',', ' ')}</coordinates>"
        "</LinearRing></outerBoundaryIs></Polygon>"
        for ring in rings
    )
    return polygons if len(rings) == 1 else f"<MultiGeometry>{polygons}</MultiGeometry>"


def properties(ship: Ship) -> dict[str, Any]:
    found = dict(zip(PROPERTIES, _values(ship), strict=True))
    found["id"], found["source"] = unicode(ship.id), unicode(ship.source)
    return found


def features(ships: Sequence[Ship]) -> Iterator[tuple[dict[str, Any], list[np.ndarray]]]:
    """Each ship's properties, and a closed anticlockwise ring for each part of its outline."""
    for first in range(0, len(ships), SHIPS_AT_ONCE):
        some = ships[first : first + SHIPS_AT_ONCE]  # a NumPy call for each ship would take most of the time
        points = np.concatenate([run for ship in some for run in (ship.outline, ship.outline[:1])], dtype=np.float64)
        edges = np.cumsum([0, *(len(ship.outline) + 1 for ship in some)])
        beyond = np.maximum.reduceat(np.abs(points[:, 0]), edges[:-1]) > 180
        for ship, start, end, far in zip(some, edges[:-1].tolist(), edges[1:].tolist(), beyond.tolist(), strict=True):
            ring = points[start:end]
            yield properties(ship), _cut_at_antimeridian(ring) if far and ship.frame == "wgs84" else [ring]


def _cut_at_antimeridian(ring: np.ndarray) -> list[np.ndarray]:
    """Split a ring at the antimeridian, and bring each part back into range."""
    import shapely
    from shapely.geometry.polygon import orient

    whole = shapely.make_valid(shapely.Polygon(ring))
    return [
        np.array(orient(part).exterior.coords) - (360 * turn, 0)
        for turn in np.unique((ring[:, 0] + 180) // 360)
        for part in shapely.get_parts(whole & shapely.box(360 * turn - 180, -90, 360 * turn + 180, 90))
        if part.geom_type == "Polygon" and not part.is_empty
    ]


def point_list(points: np.ndarray, within: str, between: str) -> str:
    """Coordinates as text. The JSON encoder prints numbers many times faster than Python's formatting."""
    return to_json(points)[2:-2].replace("],[", "|").replace(",", within).replace("|", between)


def wkt(rings: Sequence[np.ndarray]) -> str:
    parts = [f"(({point_list(ring, ' ', ',')}))" for ring in rings]
    return f"POLYGON {parts[0]}" if len(parts) == 1 else f"MULTIPOLYGON ({','.join(parts)})"


def flatten(found: dict[str, Any]) -> dict[str, Any]:
    """The properties with the quad as WKT, for formats whose cells cannot hold an array."""
    corners = point_list(found["quad"], " ", ",")
    return found | {"quad": f"POLYGON (({corners},{corners.partition(',')[0]}))"}
