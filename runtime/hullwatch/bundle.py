"""A model on disk: `model.json` and the files that it lists. A training run is a bundle with weights and no graphs."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hullwatch.errors import InputError
from hullwatch.files import atomic_path

FORMAT = 2
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
SHIPPED = Path(__file__).parent / "models"
DEFAULT_MODEL = "separable-unet-edge"
SEGMENT, SCREEN = "segment", "screen"  # the roles of graphs
SCREEN_KEEPS = 0.995  # of the labelled ships found without it, and of the small ones, or it is not used
SCREEN_SHIPS = 200  # on fewer, that share cannot be measured
MAX_ZOOM = 4
LONGEST_LABEL = 100
FORMAT_1_HALO = 128
FORMAT_1_NETWORKS = {"separable-unet-edge": "separable-unet-edge-small"}  # the name has passed to a deeper one
GATE = 0.01  # the F1 and the recall that a faster precision may lose against FP32


def _check_numbers(group: Any) -> None:
    kinds = {field.name: field.type for field in dataclasses.fields(group)}
    for name, value in vars(group).items():
        if kinds[name] in ("int", "float") and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"{name} must be a number from 0 up, not {value!r}")


@dataclass(frozen=True)
class Tiling:
    """The network sees `tile + 2 * halo` pixels a side, and the middle `tile` are kept."""

    tile: int
    halo: int
    multiple: int  # the sides that the network takes are multiples of this
    fixed: bool = False  # the network must see exactly `window`, however small the scene

    def __post_init__(self) -> None:
        if not all(type(n) is int for n in (self.tile, self.halo, self.multiple)):
            raise ValueError("tile, halo and multiple must be whole numbers")
        if not 0 < self.multiple <= self.tile or self.halo < 0 or self.window % self.multiple:
            raise ValueError(f"tile {self.tile} with halo {self.halo} is no multiple of {self.multiple}")

    @property
    def window(self) -> int:
        return self.tile + 2 * self.halo

    def round_up(self, pixels: int) -> int:
        """To the next multiple."""
        return -(-pixels // self.multiple) * self.multiple

    def side_for(self, pixels: int) -> int:
        """The side to give the network where about `pixels` are wanted."""
        return self.window if self.fixed else self.round_up(pixels)


@dataclass(frozen=True)
class Rejoin:
    """Two parts of a blob that lie end to end, with no dip in the hull map between them, are one hull."""

    seamless: float = 0.95  # the hull map along their cut, as a fraction of its mean on the fainter side
    widening: float = 1.15  # together they are at most this many times as wide as the wider one
    narrowest: float = 0.7  # as a fraction of the wider one; a narrower part is a tug or a tender
    min_aspect: float = 2.0
    max_aspect: float = 10.0  # more is a row of barges

    def __post_init__(self) -> None:
        _check_numbers(self)


@dataclass(frozen=True)
class Thresholds:
    """How maps become hulls."""

    hull: float = 0.5
    core: float = 0.5
    score: float = 0.5
    min_area_px: int = 3
    score_weights: tuple[float, ...] = ()  # a bias, and a slope for each of `ships.hulls.Evidence`; empty if unfitted
    screen: float = 0.0  # the model examines the tiles in which the screen gives this much
    faint_core: float = 0.3  # where a core does not reach `core`, it is cut at this fraction of it
    core_rise: float = 0.2  # how far a core must rise above its cut
    sure_hull: float = 0.9  # with no score map, a hull of this mean probability scores at least that mean
    simplify_px: float = 0.45  # of an outline; with more, a straight side would lean to its bevelled corner
    rejoin: Rejoin | None = Rejoin()

    def __post_init__(self) -> None:
        if not (0 < self.hull <= 1 and 0 < self.core <= 1 and 0 <= self.score <= 1 and 0 <= self.screen <= 1):
            raise ValueError("thresholds must lie between 0 and 1")
        object.__setattr__(self, "score_weights", tuple(map(float, self.score_weights)))
        _check_numbers(self)


@dataclass(frozen=True)
class Pyramid:
    """The reduced copies of a scene in which long ships are looked for too."""

    factors: tuple[int, ...] = ()  # each level is this many times smaller than the one before
    shortest_px: float = 48  # a reduced level answers for hulls of this length in its own pixels, and longer
    min_aspect: float = 2.5  # and only for those this many times as long as they are wide
    sure_score: float = 0.8  # from which such a hull replaces the finer levels' hulls that it covers
    whole_length: float = 0.9  # a finer hull of this fraction of its length is the whole ship, and stays
    crowd: int = 6  # where it covers this many sure finer hulls, it is a row of boats, and they stay
    overlap: float = 0.5  # the fraction of the smaller of two hulls that the other must cover

    def __post_init__(self) -> None:
        object.__setattr__(self, "factors", tuple(self.factors))
        if not all(type(factor) is int and 2 <= factor <= 8 for factor in self.factors):
            raise ValueError("a pyramid's factors are whole numbers from 2 to 8")
        _check_numbers(self)


@dataclass(frozen=True)
class CloserLook:
    """A block of a scene that holds a crowd of small boats is examined again, at twice its size."""

    crowd: int = 5
    small_core_px: float = 16  # the diagonal of the bounding box of a small boat's core
    block_px: int = 128
    halo_px: int = 16

    def __post_init__(self) -> None:
        if not all(type(n) is int and n > 0 for n in (self.crowd, self.block_px, self.halo_px)):
            raise ValueError("the closer look's crowd, block and halo must be whole numbers above 0")
        _check_numbers(self)

    @property
    def side_px(self) -> int:
        """Of an enlarged block with its halo."""
        return 2 * (self.block_px + 2 * self.halo_px)

    def suits(self, tiling: Tiling) -> bool:
        """Whether a network of this tiling takes an enlarged block."""
        return not tiling.fixed and self.side_px % tiling.multiple == 0 and self.side_px <= tiling.window


@dataclass(frozen=True)
class Limits:
    """The sizes beyond which a marked area is cloud, land or a speck."""

    min_length_m: float = 1.5
    max_length_m: float = 490  # the longest vessel ever built is 488 m, and the widest 124 m
    max_beam_m: float = 125
    blur_px: float = 8  # what a sensor's blur may add to a beam
    max_beam_px: float = 900  # where the ground resolution is unknown
    max_scene_fraction: float = 0.9

    def __post_init__(self) -> None:
        _check_numbers(self)

    def length_px(self, gsd_m: float | None) -> float:
        return math.inf if gsd_m is None else self.max_length_m / gsd_m

    def beam_px(self, gsd_m: float | None) -> float:
        return self.max_beam_px if gsd_m is None else self.max_beam_m / gsd_m + self.blur_px


@dataclass(frozen=True)
class Graph:
    """An ONNX file: `tiles`, uint8 (N, H, W, 3), to `maps`, uint8 (N, maps, H, W); a screen's are of cells."""

    file: str
    sha256: str
    precision: str  # fp32, fp16 or int8
    target: str  # any, cpu or tensorrt
    role: str = SEGMENT
    accuracy: Mapping[str, float] = field(default_factory=dict)  # per ship: f1, recall, precision, ...


@dataclass(frozen=True)
class Bundle:
    root: Path
    name: str
    maps: int  # 1: the hull. 2: and its core. 3: and a score map
    tiling: Tiling
    thresholds: Thresholds = Thresholds()
    graphs: tuple[Graph, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # the checksum of each other file, by name
    gsd_range_m: tuple[float, float] | None = None  # the ground resolutions that it suits
    reduction: int = 1  # it learnt from images shrunk by this much, so scenes are too
    terms: str = ""
    training: Mapping[str, Any] = field(default_factory=dict)
    network: str = ""  # the architecture that its weights fit; its `name` unless another is given
    pyramid: Pyramid = Pyramid()
    closer_look: CloserLook | None = None
    limits: Limits = Limits()
    max_zoom: int = MAX_ZOOM  # the most that a scene coarser than `gsd_range_m` is enlarged
    version: str = ""  # of its user's choosing, as its `name` may be

    def __post_init__(self) -> None:
        object.__setattr__(self, "network", self.network or self.name)
        if not self.name or not all(isinstance(text, str) and is_label(text) for text in (self.name, self.version)):
            raise ValueError(f"name and version must be printable text of up to {LONGEST_LABEL} characters")
        if len(self.thresholds.score_weights) not in (0, 5 if self.maps > 2 else 4):
            raise ValueError("score_weights must be a bias and three slopes, or four with a score map")
        if type(self.max_zoom) is not int or not 1 <= self.max_zoom <= 8:
            raise ValueError("max_zoom must be a whole number from 1 to 8")

    @property
    def title(self) -> str:
        """Its name and any version."""
        return f"{self.name} {self.version}".rstrip()

    @property
    def checksum(self) -> str:
        """Changes with any file or setting of the model."""
        return hashlib.sha256(self._manifest().encode()).hexdigest()

    @property
    def segmenters(self) -> tuple[Graph, ...]:
        """The model itself, in each precision."""
        return tuple(graph for graph in self.graphs if graph.role == SEGMENT)

    @property
    def screens(self) -> bool:
        """Whether it has a screen that was measured to keep the ships."""
        return any(graph.role == SCREEN and self.passes_gate(graph) for graph in self.graphs)

    def path(self, file: str) -> Path:
        """A listed file, once it is known to be inside the folder and unchanged."""
        expected = {**self.files, **{graph.file: graph.sha256 for graph in self.graphs}}.get(file)
        if expected is None:
            raise InputError(f"{self.root / MANIFEST} lists no {file}")
        path = self.root / file
        if not path.resolve().is_relative_to(self.root.resolve()):
            raise InputError(f"{self.root / MANIFEST} points outside its folder: {file}")
        if not path.is_file():
            raise InputError(f"{path} is missing; copy the whole bundle again")
        if sha256(path) != expected:
            raise InputError(f"{path} does not match its checksum; it is damaged or was replaced")
        return path

    def passes_gate(self, graph: Graph) -> bool:
        """Whether this graph was measured to find ships as well as FP32 does, or as a screen, to keep them."""
        if graph.role == SCREEN:
            return keeps_ships(graph.accuracy) and graph.accuracy.get("ships", 0) >= SCREEN_SHIPS
        reference = next((other for other in self.segmenters if other.precision == "fp32"), graph)
        return graph.precision == "fp32" or all(
            key in graph.accuracy
            and key in reference.accuracy
            and reference.accuracy[key] - graph.accuracy[key] <= GATE + 1e-9
            for key in ("f1", "recall")
        )

    def graph(self, target: str, precision: str, fastest_first: tuple[str, ...], role: str = SEGMENT) -> Graph:
        """The graph that `target` should run. `auto` takes the first of `fastest_first` that passes the gate."""
        if not self.graphs:
            raise InputError(f"{self.root} is a training run; `hullwatch export` it, or use --backend torch")
        offered = {g.precision: g for g in self.graphs if g.role == role and g.target in (target, "any")}
        for name in fastest_first if precision == "auto" else (precision,):
            if name in offered and (precision != "auto" or self.passes_gate(offered[name])):
                return offered[name]
        raise InputError(
            f"{self.root} has no {precision} graph for {target}, only {', '.join(offered)}; "
            "INT8 comes from `hullwatch export --calibrate DATA`"
        )

    def save(self) -> None:
        with atomic_path(self.root / MANIFEST) as draft:
            draft.write_text(self._manifest(), encoding="utf-8")

    def _manifest(self) -> str:
        fields = dataclasses.asdict(self)
        del fields["root"]
        return json.dumps({"format": FORMAT, **fields}, indent=1) + "\n"


def is_label(text: str) -> bool:
    """Whether text can be a bundle's name or version."""
    return text.isprintable() and len(text) <= LONGEST_LABEL


def keeps_ships(figures: Mapping[str, float]) -> bool:
    """Whether a screen's measured shares are high enough."""
    return min(figures.get(key, 0) for key in ("kept", "small_kept")) >= SCREEN_KEEPS


def is_plain_onnx(model: str | Path | None) -> bool:
    """Whether a name is that of an ONNX file, and not of a bundle."""
    return model is not None and Path(model).suffix.lower() == ".onnx" and not Path(model).is_dir()


def shipped_models() -> list[str]:
    """The names of the bundles that come with hullwatch, with the default first."""
    names = (manifest.parent.name for manifest in SHIPPED.glob(f"[!.]*/{MANIFEST}"))  # export's drafts are hidden
    return sorted(names, key=lambda name: (name != DEFAULT_MODEL, name))


def load_bundle(model: str | Path | None = None) -> Bundle:
    """A bundle folder, a run folder, or the name of a shipped model; the default model for None."""
    shipped = shipped_models()
    model = DEFAULT_MODEL if model is None else model
    root = SHIPPED / model if isinstance(model, str) and model in shipped else Path(model)
    root = root.parent if root.name == MANIFEST else root
    if is_plain_onnx(root):
        raise InputError(f"{model} does not say how to normalise or tile; make it a bundle with `hullwatch export`")
    if not (root / MANIFEST).is_file():
        raise InputError(
            f"{model} is no folder with a {MANIFEST}, and no shipped model ({', '.join(shipped)}); "
            "`hullwatch train` makes a run, and `hullwatch export` a bundle"
        )
    try:
        fields = json.loads((root / MANIFEST).read_bytes())
        version = fields.pop("format")
        if version not in (1, FORMAT):
            raise InputError(f"{root} has bundle format {version}, and this hullwatch reads {FORMAT}; upgrade it")
        fields = _from_format_1(fields) if version == 1 else fields
        fields["pyramid"], fields["limits"] = Pyramid(**fields["pyramid"]), Limits(**fields["limits"])
        fields["closer_look"] = fields["closer_look"] and CloserLook(**fields["closer_look"])
        fields["tiling"] = Tiling(**fields["tiling"])
        if fields["thresholds"].get("rejoin") is not None:
            fields["thresholds"]["rejoin"] = Rejoin(**fields["thresholds"]["rejoin"])
        fields["thresholds"] = Thresholds(**fields["thresholds"])
        fields["graphs"] = tuple(Graph(**graph) for graph in fields["graphs"])
        if fields["gsd_range_m"] is not None:
            finest, coarsest = map(float, fields["gsd_range_m"])
            fields["gsd_range_m"] = (finest, coarsest)
        bundle = Bundle(root=root, **fields)
        if bundle.closer_look and not bundle.closer_look.suits(bundle.tiling):
            raise ValueError("the network does not take the closer look's blocks")
        return bundle
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{root / MANIFEST} cannot be read as a bundle: {type(error).__name__}: {error}") from error


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no pyramid, and a halo so narrow that long hulls were lost on seams.

    The halo grows into the tile, so the network is given the size that it was, and engines built for it still fit.
    """
    tiling, crowd = Tiling(**fields["tiling"]), fields["thresholds"].pop("crowd", 0)
    halo = tiling.halo if tiling.fixed else max(tiling.halo, min(FORMAT_1_HALO, tiling.window // 8))
    if "val_share" in (recipe := fields["training"].get("recipe", {})):
        recipe["val_fraction"] = recipe.pop("val_share")
    return fields | {
        "tiling": fields["tiling"] | {"tile": tiling.window - 2 * halo, "halo": halo},
        "pyramid": {"factors": () if tiling.fixed or fields["maps"] < 2 else (3, 3), "shortest_px": 40},
        "closer_look": dataclasses.asdict(CloserLook()) if crowd and CloserLook().suits(tiling) else None,
        "limits": {"min_length_m": 0, "max_length_m": 800, "max_beam_m": 150},  # its hulls can include their wakes
        "network": FORMAT_1_NETWORKS.get(fields["name"], fields["name"]),
    }


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
