"""Options that several commands share. Those of detection are made from the fields of `Options`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, get_type_hints

import typer

from hullwatch.options import Options

Command = Callable[..., Any]
Classes = Annotated[
    list[str] | None,
    typer.Option(
        "--class", metavar="NAME", help="A class that counts as a ship; repeat it. [default: ship, boat and the like]"
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
MODEL_OPTIONS = ("model", "backend", "engine", "precision", "tile", "screen")


def takes_options(*names: str) -> Callable[[Command], Command]:
    """Give a command the named fields of `Options` as flags, or all of them. It receives them as `options`."""
    fields = [field for field in dataclasses.fields(Options) if not names or field.name in names]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            values = {field.name: _value(field, arguments.pop(_flag(field))) for field in fields}
            return command(options=Options(**values), **arguments)

        own = [p for p in inspect.signature(command, eval_str=True).parameters.values() if p.name != "options"]
        kinds = get_type_hints(Options)
        parameters = [*own, *(_parameter(field, kinds[field.name]) for field in fields)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def refuse_repeats(given: list[Any]) -> None:
    """Refuse a second file or address for an option that takes one. The parser would drop the first in silence."""
    for option in given:
        names_a_place = option.type.name in ("path", "file") or "HOST" in (option.metavar or "")
        if names_a_place and not option.multiple and given.count(option) > 1:
            raise typer.BadParameter("it takes one value, and was given more", param=option)


def _flag(field: dataclasses.Field) -> str:
    """A switch that is on by default has a flag that turns it off."""
    return f"no_{field.name}" if field.default is True else field.name


def _parameter(field: dataclasses.Field, kind: Any) -> inspect.Parameter:
    option = typer.Option(f"--{_flag(field).replace('_', '-')}", **field.metadata)
    return inspect.Parameter(
        _flag(field),
        inspect.Parameter.KEYWORD_ONLY,
        default=False if field.default is True else field.default,
        annotation=Annotated[str | None if field.name in _PARSERS else kind, option],
    )


def _value(field: dataclasses.Field, given: Any) -> Any:
    if field.default is True:
        return not given
    return _PARSERS[field.name](given) if field.name in _PARSERS and given is not None else given


def parse_bands(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (1, 3) or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise typer.BadParameter(f"{text!r} is not three band numbers from 1, such as 3,2,1", param_hint="--bands")
    return tuple(map(int, parts))


def parse_range(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        low, high = map(float, text.split(","))
        if 0 < high - low < math.inf:
            return low, high
    raise typer.BadParameter(f"{text!r} is not a low value and a higher one, such as 0,3000", param_hint="--range")


def parse_time(text: str) -> datetime:
    from hullwatch.scenes import times

    if (time := times.parse_time(text.upper())) is None:
        raise typer.BadParameter(f"{text!r} is not a date and time such as 2024-06-01T10:30:00Z", param_hint="--time")
    return time


_PARSERS: dict[str, Callable[[str], Any]] = {
    "bands": parse_bands,
    "range": parse_range,
    "time": parse_time,
    "ais": str,
    "telemetry": str,
}
"""For the fields that the command line gives as text of their own form."""
