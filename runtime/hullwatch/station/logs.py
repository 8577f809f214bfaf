"""Logs as JSON, one object to a line, on standard error."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hullwatch.outputs.text import all_unicode
from hullwatch.scenes.times import utc_text

TIMESPEC = "milliseconds"  # of the times in the log and in health.json


def event(name: str, **fields: Any) -> dict[str, Any]:
    """The `extra` of a log call that programs may look for."""
    return {"fields": {"event": name, **fields}}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": utc_text(record.created, TIMESPEC), "level": record.levelname.lower(), "event": "message"}
        line |= {**getattr(record, "fields", {}), "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(all_unicode(line), default=str)


@contextmanager
def json_logs() -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    before = {logger: logger.handlers for logger in (logging.getLogger(), logging.getLogger("hullwatch"))}
    for logger in before:
        logger.handlers = [handler] if logger.parent is None or not logger.propagate else []
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for logger, handlers in before.items():
            logger.handlers = handlers
