"""Opening label files within limits, and saying where one is wrong."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

import yaml
from PIL.Image import DecompressionBombError

from hullwatch.errors import InputError

MAX_MEGABYTES = {".json": 1024, ".geojson": 1024, ".csv": 1024, ".xml": 32, ".yaml": 1, ".yml": 1}
MAX_TEXT_MEGABYTES = 64
MAX_DEPTH = 32  # of XML and YAML; orjson stops JSON at 1,024
MAX_COORDINATE = 1e15
HEAD_BYTES = 1 << 18
FAULTS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError, OSError)


@contextmanager
def reading(path: Path, where: str = "") -> Iterator[None]:
    """Whatever is wrong with the file, or with the named line or record of it, becomes an error that says where."""
    try:
        yield
    except (*FAULTS, csv.Error, yaml.YAMLError, DecompressionBombError) as error:
        raise InputError(f"{path}{', ' if where else ''}{where}: {_explain(error)}") from error


def head(path: Path) -> bytes:
    """The start of a file, to tell its format by. Zero bytes are dropped, so that UTF-16 gets an error of its own."""
    with reading(path), path.open("rb") as file:
        return file.read(HEAD_BYTES).replace(b"\0", b"").replace(b"\r", b"\n")


def read_text(path: Path) -> str:
    with reading(path):
        return _read(path).decode("utf-8-sig")


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Pairs such as ("line 3", text) for the lines that are neither blank nor a comment."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(f"line {number}", line) for number, line in lines if line and not line.startswith("#")]


def read_json(path: Path) -> dict[str, Any]:
    import orjson  # a GPU box, which reads only YOLO folders, may lack it

    with reading(path):
        return _mapping(orjson.loads(read_text(path)))


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so a class called `no` or `010` keeps its name."""
    with reading(path):
        text, depth = read_text(path), 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            _check_depth(depth)
        return _mapping(yaml.load(text, yaml.BaseLoader))


def read_xml(path: Path) -> Element:
    """The root of an XML file. Each element's only attribute is the `line` on which it starts."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser

    class Builder(TreeBuilder):
        depth = 0

        def start(self, tag: Any, attributes: Any) -> Element:
            self.depth += 1
            _check_depth(self.depth)
            return super().start(tag, {"line": str(parser.parser.CurrentLineNumber)})

        def end(self, tag: Any) -> Element:
            self.depth -= 1
            return super().end(tag)

    parser = DefusedXMLParser(target=Builder())
    with reading(path):
        try:
            parser.feed(_read(path))
        except DefusedXmlException:
            raise ValueError("it declares XML entities, which are not expanded; remove its DOCTYPE") from None
        return parser.close()


def numbers(values: Iterable[Any]) -> list[float]:
    """The values as numbers that could be coordinates."""
    found = list(map(float, values))
    if not sum(map(abs, found)) < MAX_COORDINATE:
        raise ValueError("a coordinate is not a finite number of a usable size")
    return found


def _read(path: Path) -> bytes:
    size, limit = path.stat().st_size, MAX_MEGABYTES.get(path.suffix.lower(), MAX_TEXT_MEGABYTES)
    if size > limit << 20:
        raise ValueError(f"it holds {size / (1 << 20):,.1f} MB, and the limit for such a file is {limit:,} MB")
    return path.read_bytes()


def _mapping(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("it does not hold keys and values")
    return document


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"line {line} is not UTF-8; save the file as UTF-8"
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, TypeError | AttributeError):
        return f"a value is of the wrong kind ({error})"
    return str(error)[:300].replace("could not convert string to float:", "expected a number such as 0.5, but found")
