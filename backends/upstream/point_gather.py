import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    differentiable,
    extension,
    unfit,
    unfit_atomic_sums,
    unfit_launch,
)


def _declines(features: Tensor, indices: Tensor, *weight: Tensor) -> Iterator[str]:
    made = features.shape[1] * indices.numel()
    yield from unfit(features, indices, *weight, made=made)
    yield from unfit_launch(max(features.shape[:2]), math.prod(indices.shape[1:]))
    yield from unfit_atomic_sums()


_LIMITS = f"{LIMITS}; 65,535 samples or channels; 2^20 indices in a sample"


@backend.kernel(
    "group_points", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    indices = indices.int().contiguous()
    sizes = dict(
        zip(
            ("b", "c", "n", "npoints", "nsample"),
            (*features.shape, *indices.shape[1:]),
            strict=True,
        )
    )

    def forward(rows: Tensor) -> Tensor:
        output = rows.new_empty(*rows.shape[:2], *indices.shape[1:])
        extension().group_points_forward(rows, indices, output, **sizes)
        return output

    def backward(grad: Tensor, rows: Tensor) -> list[Tensor]:
        total = torch.zeros_like(rows)
        extension().group_points_backward(grad, indices, total, **sizes)
        return [total]

    return differentiable(forward, backward, features.float()).to(features.dtype)


@backend.kernel(
    "three_interpolate", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    indices, learns_weight = indices.int().contiguous(), weight.requires_grad
    sizes = dict(zip("bcmn", (*features.shape, indices.shape[1]), strict=True))

    def forward(rows: Tensor, shares: Tensor) -> Tensor:
        output = rows.new_empty(*rows.shape[:2], indices.shape[1])
        extension().three_interpolate_forward(rows, indices, shares, output, **sizes)
        return output

    def backward(grad: Tensor, rows: Tensor, shares: Tensor) -> list[Tensor]:
        total = torch.zeros_like(rows)
        extension().three_interpolate_backward(grad, indices, shares, total, **sizes)
        if not learns_weight:
            return [total, torch.zeros_like(shares)]
        # mmcv has no gradient for the weights.
        return [total, (group_points(rows, indices) * grad[..., None]).sum(1)]

    return differentiable(forward, backward, features.float(), weight.float()).to(features.dtype)
