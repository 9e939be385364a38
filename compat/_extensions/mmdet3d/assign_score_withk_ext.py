"""mmdet3d's sum of PAConv's kernels by their scores.

The sizes are B samples, N0 points, N1 groups of K neighbours, M kernels and O channels. `points`
and `centers` are `[B, N0, M, O]`, `scores` is `[B, N1, K, M]` and `knn_idx` is `[B, N1, K]`. A
neighbour outside the cloud gives zeros. `aggregate` is ignored, as it is in CUDA.
"""

from functools import partial

from torch import Tensor

from compat._extensions.openpcdet._buffers import add_to, fill
from compat._ops._checks.tensors import check_floats, check_integer, check_shape
from compat._ops.points.assign_scores import assign_score_withk
from compat._ops.sparse.tap_tables import gradients

__all__ = ["assign_score_withk_backward_wrapper", "assign_score_withk_forward_wrapper"]


def assign_score_withk_forward_wrapper(
    b: int,
    n0: int,
    n1: int,
    m: int,
    k: int,
    o: int,
    aggregate: int,
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    output: Tensor,
) -> None:
    """Fill `output`, `[B, O, N1, K]`, with the sum over kernels of score * (neighbour - centre)."""
    check_floats("points", points, b, n0, m, o)
    check_floats("scores", scores, b, n1, k, m)
    fill(output=(output, _assign(knn_idx, points.detach(), centers.detach(), scores.detach())))


def assign_score_withk_backward_wrapper(
    b: int,
    n0: int,
    n1: int,
    m: int,
    k: int,
    o: int,
    aggregate: int,
    grad_out: Tensor,
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    grad_points: Tensor,
    grad_centers: Tensor,
    grad_scores: Tensor,
) -> None:
    """Add the gradients of `points`, `centers` and `scores` to the last three arguments."""
    check_floats("points", points, b, n0, m, o)
    check_floats("scores", scores, b, n1, k, m)
    check_floats("grad_out", grad_out, b, o, n1, k)
    totals = {"grad_points": grad_points, "grad_centers": grad_centers, "grad_scores": grad_scores}
    parts = gradients(partial(_assign, knn_idx), grad_out, points, centers, scores)
    add_to(**{name: (totals[name], part) for name, part in zip(totals, parts, strict=True)})


def _assign(knn_idx: Tensor, points: Tensor, centers: Tensor, scores: Tensor) -> Tensor:
    check_integer("knn_idx", knn_idx)
    check_shape("knn_idx", knn_idx, *scores.shape[:3])
    is_there = (knn_idx >= 0) & (knn_idx < points.shape[1])
    # A missing centre stays, so that it is refused, unless its whole group is missing.
    in_its_place = knn_idx[..., :1] * is_there.any(2, keepdim=True)
    neighbours = knn_idx.where(is_there, in_its_place)
    return assign_score_withk(scores.where(is_there[..., None], 0), points, centers, neighbours)
