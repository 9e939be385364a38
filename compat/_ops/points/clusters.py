"""PointGroup's clustering, which follows lists of neighbours from point to point."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.points import check_indices, check_runs
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_integer, check_same_device, check_shape
from compat.dispatch import Draw, Form, Op


def _sample(points: int, least: int, draw: Draw) -> tuple[Any, ...]:
    starts, lengths = torch.arange(points, device=draw.device) * 4, draw.integers(5, points)
    neighbours = draw.integers(max(points, 1), 4 * points).int()
    spans = torch.stack([starts.flip(0), lengths], 1).int()
    return draw.integers(2, points).int(), neighbours, spans, least


_clusters = Op[tuple[Tensor, Tensor]](
    "breadth_first_clusters", Form("labels[points] neighbours[entries] spans[points Two]")
)


@_clusters.define(
    {
        "large": partial(_sample, 61, 3),
        "all": partial(_sample, 17, 0),
        "empty": partial(_sample, 0, 1),
    },
    dtypes=[torch.float32],
)
def breadth_first_clusters(
    semantic_label: Tensor, ball_query_idxs: Tensor, start_len: Tensor, threshold: int
) -> tuple[Tensor, Tensor]:
    """Grow a cluster from each point that has none yet, through neighbours with the same label.

    Args:
        semantic_label: Each point's label, `[points]`.
        ball_query_idxs: The lists of neighbours, `[entries]`. They need not be mutual.
        start_len: Where each point's list starts, and its length, `[points, 2]`.
        threshold: The fewest points of a cluster that is kept.

    Returns:
        Each member's cluster and point, `[members, 2]`, in the order in which they were reached,
        and where each cluster's members start, `[clusters + 1]`. Both are int32.
    """
    check_integer("semantic_label", semantic_label)
    check_shape("semantic_label", semantic_label, "points")
    check_shape("ball_query_idxs", ball_query_idxs, "entries")
    check_integer("start_len", start_len)
    check_shape("start_len", start_len, len(semantic_label), 2)
    check_same_device(
        semantic_label=semantic_label, ball_query_idxs=ball_query_idxs, start_len=start_len
    )
    least = whole_number("threshold", threshold, 0)
    points = whole_number("the length of semantic_label", len(semantic_label), 0, MAX_COUNT)
    entries = whole_number("the length of ball_query_idxs", len(ball_query_idxs), 0, MAX_COUNT)
    check_indices("ball_query_idxs", ball_query_idxs, points)
    check_runs("start_len", start_len[:, 0], start_len[:, 1], "ball_query_idxs", entries)
    return _clusters.dispatch(semantic_label, ball_query_idxs.int(), start_len.int(), least)
