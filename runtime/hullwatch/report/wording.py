"""Messages and names as a watch officer needs them. The pages keep each original message for a technician."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from hullwatch.results import AREA_NOT_APPLIED

SHORT_NAME = 28  # characters; more are kept where it takes more to tell two names apart

_Wordings = Sequence[tuple[str, str]]  # a pattern, and what to say in place of a message that holds it
_FAILURES: _Wordings = (
    (r"the worker fail|backend", "The detector broke down on it"),
    (r"its sidecar|it needs /|its source", "A file that belongs with it is missing or damaged"),
    (r"the file is empty", "The file is empty"),
    (r"the video is cut off", "The video is cut off or damaged"),
    (r"cut off|damaged|cannot be decoded", "The file is cut off or damaged"),
    (r"no such file", "The file is not there"),
    (r"cannot be read:", "The file cannot be opened"),
    (r"not an image|no single image|holds no image", "It is not a kind of image that can be read"),
    (r"optical image", "It is not an optical image"),
    (r"red, green and blue", "It does not say which of its bands are the colours"),
    (r"no ship spans", "It is too coarse to show a ship"),
    (r"georeferencing", "Its position or scale makes no sense"),
    (r"the limit is", "It is too large to be read in this form"),
)
_DOUBTS: _Wordings = (
    (re.escape(AREA_NOT_APPLIED), "The scene has no position, so land and the area of interest were not applied"),
    (r"every pixel is nodata", "The image is blank, so nothing was examined"),
    (r"^1 marked area", "1 area was too large to be a ship and was left out; it may hide one"),
    (r"^(\d+) marked area", r"\1 areas were too large to be ships and were left out; they may hide some"),
    (r"^a later result under", "A later file has come under this name"),
    (r"^only the GeoJSON|^cannot write", "Its report, or another of its files, could not be made"),
)
_PROBLEMS: _Wordings = (
    (r"^the stream \S+ shows the same", "The camera's picture is frozen"),
    (r"^the stream ", "No picture is coming from the camera, so nothing is being watched"),
    (r"^no frame has been examined", "The detector is not working, so nothing is being watched"),
    (r"^ships have no positions", "The camera's place or direction is not known, so vessels have no positions"),
    (r"^the AIS feed ", "No AIS is being received"),
    (r"^the inbox .* is missing", "The folder that scenes arrive in is missing, so none can be examined"),
    (r"^no scene can be examined", "The detector will not start, so no scene can be examined"),
    (r"^the model was not reloaded", "A new detector was refused; the one before it is still at work"),
    (r"^(.*?) is held: .*disk is full", r"\1 is waiting, because the disk is full"),
    (r"^(.*?) is held: ", r"\1 is waiting, because of a fault in the station"),
    (r"^(.*) was replaced before", r"\1 was overwritten before it could be examined"),
    (r"^(.*) may hold imagery", r"\1 may hold imagery, but cannot be read"),
    (r"^the last targets were not sent", "The last targets were not sent to the bridge"),
    (r"^the last (\d+) scenes were all set aside", r"None of the last \1 scenes could be examined"),
    (r"^low disk space", "A disk is nearly full"),
    (r"^the output folder cannot be written", "Results cannot be stored"),
    (r"the model runs on the CPU", "The graphics processor is not in use, so scenes take longer"),
    (r" cannot be read: ", "A part of the folder that scenes arrive in cannot be read"),
)


def plain_failure(source: str, error: str) -> str:
    """Why an input could not be examined. Its path goes first, so that no word in that is taken for the cause."""
    name = re.escape(posixpath.basename(source))
    cause = re.sub(rf"^.*?{name}(: |(?= ))", "", error, count=1, flags=re.DOTALL)
    cause = ("it" + cause if cause.startswith(" ") else cause).partition("; ")[0]  # the remedy is for a technician
    return _reworded(cause, _FAILURES) or _sentence(cause)


def plain_doubt(doubt: str) -> str:
    return _reworded(doubt, _DOUBTS) or _sentence(doubt)


def plain_problem(problem: str) -> str:
    """One of the problems in a station's health."""
    return _reworded(problem, _PROBLEMS) or _sentence(problem.partition("; ")[0])


def short_names(names: Sequence[str]) -> list[str]:
    """Each name with the words at which it parts from the others, and as much of its start as there is room for."""
    split = [re.findall(r"[\W_]*[^\W_]+|[\W_]+", name) for name in names]
    tree: dict[str, dict] = {}
    telling = defaultdict(set)  # the places of those words, alike for all names of as many words
    for words in split:
        node = tree
        for word in words:
            node = node.setdefault(word, {})
    for words in split:
        node = tree
        for place, word in enumerate(words):
            if len(node) > 1 or not place:
                telling[len(words)].add(place)
            node = node[word]
    short = [_shortened(words, telling[len(words)]) for words in split]
    return short if len(set(short)) == len(set(names)) else list(names)


def _shortened(words: Sequence[str], telling: set[int]) -> str:
    room, kept = SHORT_NAME - sum(len(words[place]) for place in telling), ""
    for place, word in enumerate(words):
        room -= 0 if place in telling else len(word)
        if place in telling or room >= 0:
            kept += word.lstrip("_-. ") if kept.endswith("…") else word
        elif not kept.endswith("…"):
            kept += "…"
    return kept


def _reworded(message: str, wordings: _Wordings) -> str | None:
    found = ((re.search(pattern, message, re.DOTALL), wording) for pattern, wording in wordings)
    return next((match.expand(wording) for match, wording in found if match), None)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
