"""Packing patches onto pages of one size. A CPU backend takes longer to prepare for a new size than to run it."""

from __future__ import annotations

from collections.abc import Sequence

from hullwatch.geometry import Window
from hullwatch.tiles import Tile

PAGE_PX = 576
LEAST_HALO_PX = 32  # a tile with less on one side ends at the scene's edge there
Placed = tuple[Tile, Window]  # a patch, and where its seen pixels lie on the page


def pack(patches: Sequence[Tile], tile: Tile) -> list[list[Placed]]:
    """Largest first, each into the smallest gap that holds it.

    A network treats the edge of its input unlike any pixels. So a patch at the scene's edge starts a page, there.
    """
    pages: list[list[Placed]] = []
    gaps: list[tuple[list[Placed], Window]] = []
    for patch in sorted(patches, key=lambda patch: (not any(_at_edges(patch, tile)), -patch.seen.area)):
        _, _, height, width = patch.seen
        top, left, bottom, right = _at_edges(patch, tile)
        if bottom or right:
            pages.append([(patch, Window((PAGE_PX - height) * bottom, (PAGE_PX - width) * right, height, width))])
            continue
        fitting = [place for place, (_, gap) in enumerate(gaps) if height <= gap.height and width <= gap.width]
        if fitting and not (top or left):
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


def _at_edges(patch: Tile, tile: Tile) -> list[bool]:
    """Whether it reaches the scene's top, left, bottom and right."""
    sides = ((window.row, window.col, window.bottom, window.right) for window in (patch.seen, *tile))
    return [own == seen and abs(seen - kept) < LEAST_HALO_PX for own, seen, kept in zip(*sides, strict=True)]
