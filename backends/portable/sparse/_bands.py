"""A geometry's pairs as a few rectangles, so that one batched matmul serves many taps.

The taps are sorted by their number of pairs, and cut into bands. Within a band, each tap's pairs
are padded to the number that its first tap has.
"""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry
from compat.backends.portable._host import upload

# Padding joins rows beyond the last. Were there only one, its additions would queue up.
SPARE_ROWS = 256
# A band that is wider than this is a multiple of it.
TILE = 512
# As many padded pairs as take about as long as the calls of one more band.
_PADDING_ON_A_CPU, _PADDING_ON_AN_ACCELERATOR = 2**9, 2**17


class Bands(NamedTuple):
    """A geometry's pairs, as a `[taps, width]` table of rows for each band and each side.

    The bands' taps, one band after another, are those of `tap_order`.
    """

    tap_order: Tensor
    in_rows: list[Tensor]
    out_rows: list[Tensor]


def bands_of(geometry: Geometry) -> Bands:
    """Return a geometry's bands, which are built on first use and kept with it."""
    return geometry.tables("portable", _build)


def _build(geometry: Geometry) -> Bands:
    pairs, device = pairs_of(geometry), geometry.in_indices.device
    counts = pairs.tap_counts
    order = sorted(range(len(counts)), key=lambda tap: -counts[tap])
    padding = _PADDING_ON_A_CPU if device.type == "cpu" else _PADDING_ON_AN_ACCELERATOR
    shapes = _band_shapes([counts[tap] for tap in order], padding)
    sizes = [taps * width for taps, width in shapes]

    plan = torch.tensor([order, counts, _moves(order, counts, shapes)], device="cpu")
    tap_order, repeats, moves = upload(plan, device)
    slots = torch.arange(sum(sizes), device=device)
    taken = slots[: sum(counts)] + moves.repeat_interleave(repeats, output_size=sum(counts))
    spare = slots % SPARE_ROWS

    def banded(rows: Tensor, first_spare: int) -> list[Tensor]:
        table = (spare + first_spare).index_copy_(0, taken, rows)
        return [band.view(shape) for band, shape in zip(table.split(sizes), shapes, strict=True)]

    in_rows = banded(pairs.in_rows, len(geometry.in_indices))
    return Bands(tap_order, in_rows, banded(pairs.out_rows, len(pairs.out_indices)))


def _band_shapes(falling_counts: list[int], most_padding: int) -> list[tuple[int, int]]:
    """Return each band's taps and width. A band takes taps for as long as its padding allows."""
    shapes: list[tuple[int, int]] = []
    padding = 0
    for count in falling_counts:
        needed = count if count <= TILE else count + -count % TILE
        if shapes and padding + shapes[-1][1] - needed <= most_padding:
            taps, width = shapes.pop()
            shapes.append((taps + 1, width))
            padding += width - needed
        else:
            shapes.append((1, needed))
            padding = 0
    return shapes


def _moves(order: list[int], counts: list[int], shapes: list[tuple[int, int]]) -> list[int]:
    """Return how far each tap's pairs move, from their place in the list to that in the bands."""
    widths = [width for taps, width in shapes for _ in range(taps)]
    in_bands = dict(zip(order, accumulate(widths, initial=0), strict=False))
    in_list = list(accumulate(counts, initial=0))
    return [in_bands[tap] - in_list[tap] for tap in range(len(counts))]
