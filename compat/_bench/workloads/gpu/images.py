"""Ops on whole feature maps, at the sizes of the networks that brought them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import compat
from compat._bench.cases import Options, Plan
from compat._bench.workloads.gpu._inputs import integers, learning, normal, size
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plain, plans

_job = partial(mmcv_job, trains=True)


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for the ops that rearrange maps, and for StyleGAN's."""
    return plans([*_rearrangements(), *_stylegan()])


def _rearrangements() -> Iterator[Job]:
    yield _job("carafe", "2 by 256 by 50 by 84, to twice the size", _carafe_inputs, compiles=True)
    yield _job(
        lambda ops: ops.Correlation(max_displacement=10, dilation_patch=2),
        "Correlation, FlowNetC's, 2 by 256 by 48 by 64",
        lambda: (learning(2, 256, 48, 64), learning(2, 256, 48, 64)),
    )
    yield _job(
        lambda ops: ops.PSAMask("collect", _mask_side()),
        "PSAMask, 2 by 49 by 49",
        lambda: [_attention_maps()],
        compiles=True,
    )
    yield _job(
        "tin_shift",
        "8 by 8 by 64 by 3,136",
        lambda: (learning(8, 8, 64, 3136), integers(5, 8, 4) - 2),
        compiles=True,
    )
    yield _job(
        "active_rotated_filter", "32 by 256 filters, 8 rotations", rotated_filters, compiles=True
    )


def _stylegan() -> Iterator[Job]:
    yield _job(
        "fused_bias_leakyrelu",
        "4 by 256 by 128 by 128",
        lambda: (learning(4, 256, 128, 128), learning(256)),
        {"plain torch": plain(_biased_leaky_relu)},
    )
    yield _job(
        "upfirdn2d",
        "4 by 256 by 64 by 64, to twice the size",
        lambda: (learning(4, 256, 64, 64), normal(4, 4), 2, 1, [2, 1, 2, 1]),
        {"plain torch": plain(_upsample)},
    )
    yield _job(
        "filtered_lrelu",
        "4 by 256 by 84 by 84, filters of 12",
        lambda: (learning(4, 256, 84, 84), normal(12) / 4, normal(12) / 4, learning(256), 2, 2, 11),
        compiles=True,
    )


def _carafe_inputs() -> tuple[Any, ...]:
    features = learning(2, 256, 50, 84)
    height, width = features.shape[2:]
    masks = torch.randn(2, 25, 2 * height, 2 * width, device=features.device).softmax(1)
    return features, masks.requires_grad_(), 5, 1, 2


def _mask_side() -> int:
    return 2 * _map_side() - 1


def _map_side() -> int:
    return size(98) // 2


def _attention_maps() -> Tensor:
    shape = 2, _mask_side() ** 2, _map_side(), _map_side()
    return torch.randn(shape, device=compat.device(), requires_grad=True)


def rotated_filters() -> tuple[Tensor, Tensor]:
    places = normal(9, 8).argsort(0).int() + 1
    return learning(32, 256, 1, 3, 3), places.view(1, 3, 3, 8)


def _biased_leaky_relu(x: Tensor, bias: Tensor) -> Tensor:
    return functional.leaky_relu(x + bias[:, None, None], 0.2).mul(2**0.5)


def _upsample(x: Tensor, taps: Tensor, up: int, *_: object) -> Tensor:
    filters = taps.expand(x.shape[1], 1, -1, -1)
    return functional.conv_transpose2d(x, filters, stride=up, padding=1, groups=x.shape[1])
