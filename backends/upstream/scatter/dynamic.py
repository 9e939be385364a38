"""Dynamic scatter by mmcv, which reduces the points in each voxel."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.precision import widen, working_dtype
from compat.backends import Limit
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension


def _declines(feats: Tensor, coors: Tensor, reduce_type: str) -> Iterator[str]:
    if reduce_type != "max":
        yield from declines_if_deterministic()


@mmcv_kernel(
    "dynamic_scatter",
    declines=_declines,
    dtypes=None,
    limits=[
        # mmcv marks dropped cells with -1.
        Limit("coordinates of a signed dtype", lambda coors: coors.dtype.is_signed),
    ],
)
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # A maximum takes only its voxels from mmcv, whose own skips NaN.
    given = feats[:, :0] if reduce_type == "max" else feats
    reduced, cells, voxels, counts = mmcv_extension.dynamic_point_to_voxel_forward(
        widen(given.detach()).contiguous(), coors.contiguous(), reduce_type
    )
    if reduce_type == "max":
        reduced = _largest(feats.detach(), voxels, len(counts))
    if not (feats.requires_grad and torch.is_grad_enabled()):
        return reduced.to(feats.dtype), cells, voxels, counts

    def backward(grad: Tensor, rows: Tensor, voxels: Tensor, counts: Tensor) -> list[Tensor | None]:
        grad_rows = torch.empty_like(rows, dtype=working_dtype(rows.dtype))  # mmcv zeroes it.
        # Only a maximum reads the values, and the others only their shapes.
        values = (
            map(_without_nan, (rows, reduced)) if reduce_type == "max" else (grad_rows, reduced)
        )
        mmcv_extension.dynamic_point_to_voxel_backward(
            grad_rows, widen(grad), *values, voxels, counts, reduce_type
        )
        return [grad_rows.to(rows.dtype), None, None]

    def forward(*_: Tensor) -> Tensor:
        # Backward reads the maxima, and the caller may write to its result.
        output: Tensor = reduced.detach().to(feats.dtype, copy=reduce_type == "max")
        return output

    return differentiable(forward, backward, feats, voxels, counts), cells, voxels, counts


def _largest(feats: Tensor, voxels: Tensor, count: int) -> Tensor:
    """Return each voxel's maximum, in which NaN wins. Dropped points go to a spare last row."""
    places = voxels.long().remainder_(count + 1)[:, None].expand_as(feats)
    lowest = feats.new_full((count + 1, feats.shape[1]), -torch.inf)
    return lowest.scatter_reduce_(0, places, feats, "amax")[:count]


def _without_nan(values: Tensor) -> Tensor:
    """Return values in the same order, with NaN as infinity and that as the largest number.

    mmcv's backward writes out of bounds if no point equals the maximum.
    """
    return widen(values).nan_to_num(torch.inf, None, -torch.inf)
