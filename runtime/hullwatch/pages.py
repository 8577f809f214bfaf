"""Packing patches onto pages of one size. A CPU backend takes longer to prepare for a new size than to run it."""

from __future__ import annotations

from collections.abc import Sequence

from hullwatch.geometry import Window
from hullwatch.tiles import Tile

PAGE_PX = 512
Placed = tuple[Tile, Window]  # a patch, and where its seen pixels lie on the page


def pack(patches: Sequence[Tile]) -> list[list[Placed]]:
    """Largest first, each into the smallest gap that holds it. A patch larger than a page gets a page to itself."""
    pages: list[list[Placed]] = []
    gaps: list[tuple[list[Placed], Window]] = []
    for patch in sorted(patches, key=lambda patch: -patch.seen.area):
        _, _, height, width = patch.seen
        fitting = [place for place, (_, gap) in enumerate(gaps) if height <= gap.height and width <= gap.width]
        if fitting:
            page, gap = gaps.pop(min(fitting, key=lambda place: gaps[place][1].area))
        else:
            page, gap = [], Window(0, 0, PAGE_PX, PAGE_PX)
            pages.append(page)
        page.append((patch, Window(gap.row, gap.col, height, width)))
        below, beside = gap.height - height, gap.width - width
        # The longer leftover keeps the gap's whole side.
        gaps.append((page, Window(gap.row + height, gap.col, below, gap.width if below > beside else width)))
        gaps.append((page, Window(gap.row, gap.col + width, height if below > beside else gap.height, beside)))
    return pages
