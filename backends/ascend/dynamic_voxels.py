"""The vendor packs cells on a 2048 x 2048 x 256 grid, unchecked, so it gets their ranks instead."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._layout import guarded, joined, pieces
from compat.backends._row_groups import group_by_cell
from compat.backends.ascend import backend
from compat.backends.ascend._driving import first_order, unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_CHANNELS = 2048
_POINTS = 2**23  # Twice this is still exact in float32.
_FLOOR = -3.4e38  # The vendor's maximum starts here.


def _declines(feats: Tensor, coors: Tensor, reduce_type: str) -> Iterator[str]:
    yield from unfit_for("dynamic_scatter", feats, coors)
    if len(feats) > _POINTS:
        yield "there are over 2^23 points"


@backend.kernel(
    "dynamic_scatter",
    declines=_declines,
    needs=mx_driving,
    limits="a 910 only; up to 2^23 points; no empty tensor",
)
@on_its_device
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, voxels, (cells, point_voxels, counts) = group_by_cell(coors)
    values = feats.float().index_select(0, rows)
    if len(rows):
        digits = torch.stack([voxels // 2**19, voxels // 256 % 2048, voxels % 256], 1).int()
        if reduce_type == "max":
            values = values.gather(0, _first_largest(values.detach(), voxels, digits))
        else:
            values = _reduce(first_order(values), digits, reduce_type)
    return values.to(feats.dtype), cells, point_voxels, counts


def _reduce(values: Tensor, digits: Tensor, reduce_type: str) -> Tensor:
    call = mx_driving[""].dynamic_scatter
    parts = pieces(values, _CHANNELS, 1)
    return joined([guarded(call(part.contiguous(), digits, reduce_type)[0]) for part in parts], 1)


def _first_largest(values: Tensor, voxels: Tensor, digits: Tensor) -> Tensor:
    """Each voxel's winning rows. The vendor does not say who wins a tie, or what NaN does."""
    count, finite = len(values), values.nan_to_num().clamp(min=_FLOOR)
    is_largest = finite == _reduce(finite, digits, "max").index_select(0, voxels)
    from_end = torch.arange(count, 0, -1, device=values.device).float()[:, None]
    claims = torch.where(values.isnan(), from_end + count, is_largest * from_end)
    return -_reduce(claims, digits, "max").long() % count
