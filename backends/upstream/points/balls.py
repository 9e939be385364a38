"""Ball queries by Pointcept's pointops and pointgroup_ops."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends import Limit
from compat.backends._shared.points.balls import MOST_CANDIDATES
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR, under_2_31
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import pointgroup_ops, pointops
from compat.backends.upstream._pointcept import DEFAULT_STREAM, UP_TO_FLOAT32

_LONGEST_LIST = 1000
_USUAL_LIST = 300


@backend.kernel(
    "ball_lists",
    needs=pointgroup_ops,
    dtypes=UP_TO_FLOAT32,
    limits=[
        DEFAULT_STREAM,
        NO_EMPTY_TENSOR,
        Limit(f"lists that are cut at {_LONGEST_LIST:,}", lambda most: most == _LONGEST_LIST),
        under_2_31("entries in full lists", lambda xyz: len(xyz) * _LONGEST_LIST),
    ],
)
def ball_lists(
    xyz: Tensor, point_counts: Tensor, radius: float, most: int
) -> tuple[Tensor, Tensor]:
    points, cloud = len(xyz), xyz.float().contiguous()
    samples = torch.repeat_interleave(point_counts).int().to(xyz.device)
    bounds = pad(point_counts.cumsum(0), (1, 0)).int().to(xyz.device)

    def search(room: int) -> tuple[Tensor, Tensor, int]:
        lists, spans = samples.new_zeros(points * room), samples.new_zeros(points, 2)
        args = cloud, samples, bounds, lists, spans, points, room, radius
        return lists, spans, pointgroup_ops[""].ballquery_batch_p(*args)

    lists, spans, entries = search(_USUAL_LIST)
    if entries > len(lists):
        lists, spans, entries = search(-(-entries // points))
    # The lists lie in the order in which their threads finished, and we want the points' order.
    lengths = spans[:, 1]
    starts = lengths.cumsum(0, dtype=torch.int32) - lengths
    shifts = (spans[:, 0] - starts).repeat_interleave(lengths, output_size=entries)
    places = torch.arange(entries, dtype=torch.int32, device=xyz.device) + shifts
    return lists.index_select(0, places), torch.stack([starts, lengths], 1)


def _shell_declines(*_: object) -> Iterator[str]:
    if pointops.load() and not hasattr(pointops["_C"], "random_ball_query_cuda"):
        yield "this pointops is not Pointcept's"


def _fits_the_table(point_counts: Tensor, spread: bool) -> bool:
    """Tell whether no ball can overflow the kernel's table, whose end it does not check."""
    return not spread or int(point_counts.max()) <= MOST_CANDIDATES


@backend.kernel(
    "shell_query",
    needs=pointops,
    declines=_shell_declines,
    dtypes=UP_TO_FLOAT32,
    limits=[
        DEFAULT_STREAM,
        NO_EMPTY_TENSOR,
        replace(INPUTS_UNDER_2_31, of="xyz centres"),
        under_2_31("values in a tensor", lambda centres, count: len(centres) * count),
        Limit(f"samples of up to {MOST_CANDIDATES:,} points, to spread", _fits_the_table),
    ],
)
def shell_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    count: int,
    min_radius: float,
    max_radius: float,
    spread: bool,
) -> Tensor:
    clouds = [cloud.float().contiguous() for cloud in (xyz, centres)]
    ends = [counts.cumsum(0).int().to(xyz.device) for counts in (point_counts, centre_counts)]
    squares = clouds[0].new_zeros(len(centres), count)
    rows = torch.zeros_like(squares, dtype=torch.int32)
    settings = len(centres), count, min_radius, max_radius
    if spread:
        pointops["_C"].ball_query_cuda(*settings, *clouds, *ends, rows, squares)
    else:
        order = torch.arange(len(xyz), dtype=torch.int32, device=xyz.device)
        pointops["_C"].random_ball_query_cuda(*settings, order, *clouds, *ends, rows, squares)
    return rows
