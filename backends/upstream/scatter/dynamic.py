from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, unfit, unfit_atomic_sums
from compat.backends.upstream._mmcv_launch import extension


def _declines(feats: Tensor, coors: Tensor, reduce_type: str) -> Iterator[str]:
    reasons = list(unfit(feats, coors, float64=True))
    if not coors.dtype.is_signed:
        reasons.append("mmcv marks dropped cells with -1")
    if reduce_type != "max":
        reasons += unfit_atomic_sums()
    elif not reasons and feats.isnan().any():  # The op waits for the device in any case.
        reasons.append("mmcv's maximum skips NaN, and its backward then writes out of bounds")
    yield from reasons


@backend.kernel(
    "dynamic_scatter", declines=_declines, needs=mmcv, limits=f"{LIMITS}; no maximum of NaN"
)
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    wide = widen(feats).contiguous()
    reduced, cells, voxels, counts = extension.dynamic_point_to_voxel_forward(
        wide.detach(), coors.contiguous(), reduce_type
    )

    def backward(grad: Tensor, rows: Tensor) -> list[Tensor]:
        total = torch.zeros_like(rows)
        extension.dynamic_point_to_voxel_backward(
            total, grad, rows, reduced, voxels, counts, reduce_type
        )
        return [total]

    # Copies, since backward reads these and the caller may write to its results.
    output = differentiable(lambda _: reduced.clone(), backward, wide)
    return output.to(feats.dtype), cells, voxels.clone(), counts.clone()
