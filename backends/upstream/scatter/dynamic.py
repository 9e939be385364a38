"""Dynamic scatter by mmcv, which reduces the points in each voxel."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.precision import widen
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
        # Its maximum skips NaN, and backward then writes out of bounds. The op waits in any case.
        Limit(
            "no NaN in a maximum",
            lambda feats, reduce_type: reduce_type != "max" or not feats.isnan().any(),
        ),
    ],
)
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    wide = widen(feats).contiguous()
    reduced, cells, voxels, counts = mmcv_extension.dynamic_point_to_voxel_forward(
        wide.detach(), coors.contiguous(), reduce_type
    )

    def backward(grad: Tensor, rows: Tensor) -> list[Tensor]:
        grad_rows = torch.zeros_like(rows)
        mmcv_extension.dynamic_point_to_voxel_backward(
            grad_rows, grad, rows, reduced, voxels, counts, reduce_type
        )
        return [grad_rows]

    # Copies, since backward reads these and the caller may write to its results.
    output = differentiable(lambda _: reduced.clone(), backward, wide)
    return output.to(feats.dtype), cells, voxels.clone(), counts.clone()
