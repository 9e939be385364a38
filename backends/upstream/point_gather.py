import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from compat.backends._corrections.point_gather import weights_gradient
from compat.backends._paired import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    linear,
    unfit,
    unfit_atomic_sums,
    unfit_launch,
)


def _declines(name: str, features: Tensor, indices: Tensor, *weight: Tensor) -> Iterator[str]:
    made = features.shape[1] * indices.numel()
    yield from unfit(features, indices, *weight, made=made, on_npu=f"{name}_backward_npu")
    yield from unfit_launch(max(features.shape[:2]), math.prod(indices.shape[1:]))
    yield from unfit_atomic_sums()


_LIMITS = f"{LIMITS}; 65,535 samples or channels; 2^20 indices in a sample"


@backend.kernel(
    "group_points",
    declines=partial(_declines, "group_points"),
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=_LIMITS,
)
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    (b, c, n), (_, groups, size) = features.shape, indices.shape
    sizes = {"b": b, "c": c, "n": n, "npoints": groups, "nsample": size}
    return linear(
        "group_points", features, [indices.int().contiguous()], (b, c, groups, size), **sizes
    )


@backend.kernel(
    "three_interpolate",
    declines=partial(_declines, "three_interpolate"),
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=_LIMITS,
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
        return [total, weights_gradient(grad, rows, indices)]

    return differentiable(forward, backward, features.float(), weight.float()).to(features.dtype)


def _assign_declines(
    scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor
) -> Iterator[str]:
    return unfit(scores, points, centres, made=indices.numel() * points.shape[3])


@backend.kernel(
    "assign_score_withk", declines=_assign_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS
)
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    (batch, count, kernels, channels), (_, groups, size) = points.shape, indices.shape
    sizes = {"B": batch, "N0": count, "N1": groups, "M": kernels, "K": size, "O": channels}
    indices = indices.long().contiguous()

    def forward(*inputs: Tensor) -> Tensor:
        output = inputs[0].new_zeros(batch, channels, groups, size)
        extension().assign_score_withk_forward(*inputs, indices, output, **sizes, aggregate=0)
        return output

    def backward(grad: Tensor, *inputs: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(tensor) for tensor in inputs]
        extension().assign_score_withk_backward(
            grad, *inputs, indices, *grads, **sizes, aggregate=0
        )
        return grads

    inputs = points.float(), centres.float(), scores.float()
    return differentiable(forward, backward, *inputs).to(points.dtype)
