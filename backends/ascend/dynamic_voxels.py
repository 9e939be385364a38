"""The vendor packs cells on a 2048 x 2048 x 256 grid, unchecked, so it gets their ranks instead."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._layout import joined, pieces
from compat.backends._row_groups import group_by_cell
from compat.backends._segments import take_by_column
from compat.backends._site_runs import sorted_sites
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._largest import MOST_ROWS, first_largest
from compat.backends.ascend._libraries import mx_driving, on_its_device

_CHANNELS = 2048


def _declines(feats: Tensor, coors: Tensor, reduce_type: str) -> Iterator[str]:
    yield from unfit_for("scatter_max" if reduce_type == "max" else "dynamic_scatter", feats, coors)
    if len(feats) > MOST_ROWS:
        yield "there are over 2^24 points"


@backend.kernel(
    "dynamic_scatter",
    declines=_declines,
    needs=mx_driving,
    limits="a 910 only; up to 2^24 points; no empty tensor",
)
@on_its_device
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, voxels, (cells, point_voxels, counts) = group_by_cell(coors, sorted_sites)
    values = feats.float().index_select(0, rows)
    if len(rows) and reduce_type == "max":
        values = take_by_column(values, first_largest(values, voxels, len(cells)))
    elif len(rows):
        values = _Sums.apply(values, voxels.int())  # type: ignore[no-untyped-call]
        values = values / counts[:, None] if reduce_type == "mean" else values
    return values.to(feats.dtype), cells, point_voxels, counts


class _Sums(torch.autograd.Function):
    """The vendor's own backward has room for 1,000 points in a voxel, unchecked."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, voxels: Tensor) -> Tensor:
        ctx.save_for_backward(voxels)
        digits = torch.stack([voxels // 2**19, voxels // 256 % 2048, voxels % 256], 1)
        call, parts = mx_driving[""].dynamic_scatter, pieces(values, _CHANNELS, 1)
        return joined([call(part.contiguous(), digits, "sum")[0] for part in parts], 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.index_select(0, *ctx.saved_tensors), None
