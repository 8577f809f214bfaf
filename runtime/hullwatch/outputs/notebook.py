"""A detection as GeoJSON in memory, as a GeoDataFrame and as a plot. GeoPandas and Matplotlib are the caller's."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hullwatch.errors import InputError, UnavailableError
from hullwatch.outputs.picture import SHIP_COLOUR
from hullwatch.outputs.vector_formats import features
from hullwatch.results import PROPERTIES, Detection, Ship
from hullwatch.scenes import open_scene
from hullwatch.scenes.in_memory import InMemory, as_source
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.scene import overview
from hullwatch.scenes.unexamined import decode
from hullwatch.text import counted

LONGEST_SIDE_PX = 2048
RINGED_UNDER = 1 / 80  # of the scene's longer side; a shorter ship would be lost in the plot
GAP_TINT = (1.0, 0.44, 0.57, 0.35)


def geo_features(ships: Sequence[Ship]) -> list[dict[str, Any]]:
    """Each ship as the Feature that a GeoJSON result has for it, in plain values."""
    found = []
    for ship, (_, rings) in zip(ships, features(ships), strict=True):
        parts = [[ring.tolist()] for ring in rings]
        kind, coordinates = ("Polygon", parts[0]) if len(parts) == 1 else ("MultiPolygon", parts)
        geometry = {"type": kind, "coordinates": coordinates}
        found.append({"type": "Feature", "id": ship.id, "properties": ship.properties(), "geometry": geometry})
    return found


def to_geopandas(detection: Detection) -> Any:
    geopandas, rows = _optional("geopandas"), geo_features(detection.ships)
    from shapely.geometry import shape

    columns = {name: [row["properties"][name] for row in rows] for name in PROPERTIES}
    crs = "EPSG:4326" if detection.scene.frame == "wgs84" else None
    table = geopandas.GeoDataFrame(columns, geometry=[shape(row["geometry"]) for row in rows], crs=crs)
    return table.astype({"mmsi": "Int64", "track_id": "Int64"})  # or one null would turn the others into floats


def plot(detection: Detection, ax: Any, image: Any) -> Any:
    record = detection.scene
    width, height = record.width_px, record.height_px
    if ax is None:
        ax = _optional("matplotlib.pyplot").subplots(figsize=(9, 9))[1]
    extent, colour = (0, width, height, 0), np.divide(SHIP_COLOUR, 255)
    ax.set_facecolor("black")
    if image is not None or detection.can_reopen:
        ax.imshow(_picture(detection, image), extent=extent)
    if record.unexamined:
        ax.imshow((decode(record.unexamined) > 0)[..., None] * GAP_TINT, extent=extent, interpolation="nearest")
    outlines = [ship.outline_px for ship in detection]
    ax.add_collection(_optional("matplotlib.collections").PolyCollection(outlines, facecolor="none", edgecolor=colour))
    small = [(ship.x_px, ship.y_px) for ship in detection if ship.length_px < RINGED_UNDER * max(width, height)]
    ax.scatter(*np.reshape(small, (-1, 2)).T, s=120, facecolor="none", edgecolor=colour, linewidth=0.7)
    aspect = 1.0
    if detection.georef is not None and not record.camera:  # a photograph is shown as it was taken
        step_x, step_y = np.hypot(*detection.georef.ground_steps([width / 2, height / 2])[0])
        aspect = step_y / step_x
    ax.set(xlim=extent[:2], ylim=extent[2:], aspect=aspect, xlabel="x (px)", ylabel="y (px)")
    ax.set_title(f"{record.source}: {counted(len(detection), 'ship')}", parse_math=False)
    return ax


def _picture(detection: Detection, image: Any) -> np.ndarray:
    source: Any = None if image is None else as_source(image)
    if source is None:
        scene = reopen(detection)
    else:
        scene = (
            source.open(detection.reading) if isinstance(source, InMemory) else open_scene(source, detection.reading)
        )
    with scene:
        width, height = detection.scene.width_px, detection.scene.height_px
        if (scene.width, scene.height) != (width, height):
            raise InputError(f"the image is {scene.width}x{scene.height}, but the ships were found in {width}x{height}")
        return overview(scene, LONGEST_SIDE_PX)[0]


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnavailableError(f"{error.name} is not installed; run pip install {module.split('.')[0]}") from error
