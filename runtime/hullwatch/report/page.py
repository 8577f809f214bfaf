"""Rendering a page: templates escape every value, and a Content-Security-Policy blocks all external resources."""

from __future__ import annotations

import base64
import functools
import hashlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from hullwatch.scenes.times import utc_text
from hullwatch.text import counted, printable

# With these Unicode direction overrides, a name could reverse the text that follows it.
_DIRECTION_MARKS = re.compile("[\u202a-\u202e\u2066-\u2069]")


def render(
    template: str, styles: Sequence[str], scripts: Sequence[str], sources: str = "", /, **values: Any
) -> Iterator[str]:
    """A whole page, piece by piece, with the named style sheets and scripts inside it.

    `sources` are further ones that its policy allows for images and scripts.
    """
    style = _joined("styles", ("base.css", *styles))
    palette, script = _joined("scripts", ("palette.js",)), _joined("scripts", tuple(scripts))
    policy = (
        f"default-src 'none'; img-src data:{sources}; style-src {_digest(style)}; "
        f"script-src {_digest(palette)} {_digest(script)}{sources}; base-uri 'none'; form-action 'none'"
    )
    page = _templates().get_template(template)
    return page.generate(values, policy=Markup(policy), style=style, palette=palette, script=script)


def render_macro(template: str, name: str, values: dict[str, Any]) -> Markup:
    """One part of a page, without the white space of its template. The macro takes those values that it names."""
    # A module made with the values would hold them, pictures and all, in a cycle until the next collection.
    macro = getattr(_templates().get_template(template).module, name)
    return Markup(re.sub(r"\n\s*", " ", macro(*(values[argument] for argument in macro.arguments))).strip())


def visible(text: str) -> str:
    """Show control characters, direction overrides and bytes that are not UTF-8 as backslash escapes."""
    return _DIRECTION_MARKS.sub(lambda match: ascii(match[0])[1:-1], printable(text))


def percent(fraction: float) -> str:
    """A percentage that never rounds to 100% or to 0%, which would mean all of a scene or none of it."""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 - 1e-9 else f"{math.floor(fraction * 100 + 0.5)}%"


def format_time(time: str) -> str:
    """Shorten an ISO 8601 time in UTC to the second. Any other text stays as it is."""
    return re.sub(r"^([\d-]{10})T([\d:]{8})(\.\d+)?(Z|\+00:00)$", r"\1 \2 UTC", time)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    templates.filters |= {
        "percent": percent,
        "format_time": format_time,
        "clock": lambda seconds: format_time(utc_text(seconds, "seconds")),
        "url": lambda name: "./" + quote(os.fsencode(name)),
    }
    templates.globals["count"] = counted
    return templates


@functools.cache
def _joined(folder: str, names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((files(__package__) / folder / name).read_text(encoding="utf-8") for name in names))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
