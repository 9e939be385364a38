"""BEVFusion's pooling of a camera's lifted points into a grid, which its copies all share.

The points of a cell lie together, as an interval of rows. The row of `geom_feats`, `[points, 4]`,
at an interval's start names its cell, as places along (h, w, d, b).
"""

from torch import Tensor

from compat._base.exporting import is_followed, is_tracing_for_onnx, product
from compat._ops._checks.settings import whole_size
from compat._ops._checks.tensors import check_floats, check_shape
from compat._ops.scatter.bev_pool import COLUMNS, bev_pool, bev_unpool, cells_of_runs

__all__ = ["bev_pool_backward", "bev_pool_forward"]


def bev_pool_forward(
    x: Tensor,
    geom_feats: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    b: int,
    d: int,
    h: int,
    w: int,
) -> Tensor:
    """Return the sum of each interval of `x`, `[points, channels]`, in `[b, d, h, w, channels]`."""
    if is_tracing_for_onnx():
        raise NotImplementedError(
            "compat's bev_pool_forward cannot be exported to ONNX with dynamo=False, under which "
            "torch loses the writes to slices that make its callers' intervals; use dynamo=True"
        )
    check_floats("x", x, "points", "channels")
    check_shape("geom_feats", geom_feats, x.shape[0], 4)
    grid = _grid(b=b, d=d, h=h, w=w)
    cells = cells_of_runs(geom_feats, interval_starts, COLUMNS, grid)
    pooled = bev_pool(x.detach(), cells, interval_starts, interval_lengths, product(*grid))
    # Detached, it is no view, which an autograd function's caller could not write to.
    return pooled.view(*grid, x.shape[1]).detach()


def bev_pool_backward(
    out_grad: Tensor,
    geom_feats: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    b: int,
    d: int,
    h: int,
    w: int,
) -> Tensor:
    """Return the gradient of `x`, `[points, channels]`, from that of `[b, d, h, w, channels]`."""
    grid = _grid(b=b, d=d, h=h, w=w)
    check_floats("out_grad", out_grad, *grid, "channels")
    cells = cells_of_runs(geom_feats, interval_starts, COLUMNS, grid)
    runs = cells, interval_starts, interval_lengths
    return bev_unpool(out_grad.detach().flatten(0, 3), *runs, len(geom_feats))


def _grid(**sizes: int | Tensor) -> list[int]:
    return [whole_size(name, _number(size)) for name, size in sizes.items()]


def _number(size: int | Tensor) -> float | Tensor:
    """Return a tensor's one value, as an int if it is whole. MapTR keeps its sizes in floats."""
    if is_followed(size) or not (isinstance(size, Tensor) and size.numel() == 1):
        return size
    value = float(size)
    return int(value) if value.is_integer() else value
