from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._paired import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    unfit,
    unfit_atomic_sums,
)


def _declines(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Iterator[str]:
    yield from unfit(features, masks, made=features.numel() * scale**2)
    yield from unfit_atomic_sums()


@backend.kernel("carafe", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS)
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    options = {"kernel_size": size, "group_size": groups, "scale_factor": scale}

    def forward(maps: Tensor, kernels: Tensor) -> Tensor:
        output = maps.new_zeros(*maps.shape[:2], *kernels.shape[2:])
        extension().carafe_naive_forward(maps, kernels, output, **options)
        return output

    def backward(grad: Tensor, *inputs: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(tensor) for tensor in inputs]
        extension().carafe_naive_backward(grad, *inputs, *grads, **options)
        return grads

    return differentiable(forward, backward, features.float(), masks.float()).to(features.dtype)
