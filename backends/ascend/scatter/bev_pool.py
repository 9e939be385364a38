"""BEV pooling and its transpose, through the two kernels behind mx_driving's `bev_pool`.

The vendor's Python would sort the points again, and wait for the device to find their runs.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.devices import product_of
from compat.backends import Limit
from compat.backends._shared.layout import joined, pieces
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_CHANNELS = 1024
_LIMITS = [
    Limit("a 910B or 910C", lambda cells: product_of(cells.device) in ("A2", "A3")),
    NO_EMPTY_TENSOR,
]


@backend.kernel(
    "bev_pool",
    needs=mx_driving,
    declines=declines_without("_C.npu_bev_pool", check_950=False),
    limits=_LIMITS,
)
def bev_pool(
    features: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, count: int
) -> Tensor:
    runs = _vendors_runs(cells, starts, lengths, len(features), count)
    return _in_float32(_pool, _unpool, features, runs)


@backend.kernel(
    "bev_unpool",
    needs=mx_driving,
    declines=declines_without("_C.npu_bev_pool_backward", check_950=False),
    limits=_LIMITS,
)
def bev_unpool(
    pooled: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, points: int
) -> Tensor:
    runs = _vendors_runs(cells, starts, lengths, points, len(pooled))
    return _in_float32(_unpool, _pool, pooled, runs)


class _Runs(NamedTuple):
    """What both kernels take after the features. The grid is one line of `width` cells."""

    coordinates: Tensor
    lengths: Tensor
    starts: Tensor
    batch: int
    depth: int
    height: int
    width: int


def _vendors_runs(cells: Tensor, starts: Tensor, lengths: Tensor, points: int, count: int) -> _Runs:
    # The kernels read (h, w, d, b) at each run's first point, in a block that takes in the next.
    along = cells.new_zeros(points + 1, dtype=torch.int32).index_copy_(
        0, starts.long(), cells.int()
    )
    coordinates = torch.nn.functional.pad(along[:, None], (1, 2))[:points]
    return _Runs(coordinates, lengths.int().contiguous(), starts.int().contiguous(), 1, 1, 1, count)


@on_its_device
def _pool(features: Tensor, runs: _Runs) -> Tensor:
    pooled: Tensor = mx_driving[""]._C.npu_bev_pool(features, *runs)
    return pooled.flatten(0, 3)


@on_its_device
def _unpool(pooled: Tensor, runs: _Runs) -> Tensor:
    features: Tensor = mx_driving[""]._C.npu_bev_pool_backward(pooled[None, None, None], *runs)
    return features


_Call = Callable[[Tensor, _Runs], Tensor]


def _in_float32(forward: _Call, backward: _Call, values: Tensor, runs: _Runs) -> Tensor:
    """Run a kernel on pieces of the channels. Both accept 16 bits, but have no code for them."""
    results = [
        differentiable(
            lambda part: forward(part, runs),
            lambda grad: [backward(grad, runs)],
            piece,
            keeps_inputs=False,
        )
        for piece in pieces(values.float(), _MOST_CHANNELS, 1)
    ]
    return joined(results, 1).to(values.dtype)
