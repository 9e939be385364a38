"""The constants of Pointcept's ball queries, and the calls of our C++ for them, on the host."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends._shared.compiled import native
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.points.search import new_indices

# A point whose squared distance is no more than this is in every shell.
TOUCHING = 1e-5
# The table of candidates in pointops' `ball_query` has room for so many.
MOST_CANDIDATES = 2048


def _new_lists(xyz: Tensor) -> tuple[Tensor, Tensor]:
    neighbours = xyz.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int32)
    return neighbours, neighbours.new_empty(xyz.shape[0], 2)


@library_op("ball_lists", fake=_new_lists)
def compiled_ball_lists(
    xyz: Tensor, point_counts: Tensor, radius: float, most: int
) -> tuple[Tensor, Tensor]:
    """Run `ball_lists` in C++, on the host's tensors."""
    neighbours, spans, _ = native().ball_lists(widen(xyz).contiguous(), point_counts, radius, most)
    return neighbours, spans


@library_op("shell_query", fake=new_indices)
def compiled_shell_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    count: int,
    min_radius: float,
    max_radius: float,
    spread: bool,
) -> Tensor:
    """Run `shell_query` in C++, on the host's tensors."""
    clouds = [cloud.contiguous() for cloud in widen_both(xyz, centres)]
    settings = count, min_radius, max_radius, TOUCHING, MOST_CANDIDATES if spread else 0
    rows, _ = native().shell_query(*clouds, point_counts, centre_counts, *settings)
    return rows
