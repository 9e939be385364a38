"""Deformable aggregation by mx_driving, in calls of 8 groups that have up to 32 channels each."""

from itertools import product

from torch import Tensor

from compat.backends._shared.layout import added, joined, padded_to, pieces, slices, trimmed_to
from compat.backends._shared.vendor_autograd import first_order_only
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import CHIP_BEFORE_THE_950, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_GROUPS, _DEPTHS = 8, (32, 24, 16, 8)
# A core holds all of an anchor's locations, and eight rows for each level.
_MOST_POINTS, _MOST_CAMERAS, _MOST_LEVELS = 2048, 6, 4


def _most_values(features: Tensor, weights: Tensor) -> int:
    """Return a bound on the size of the largest tensor in one of the vendor's calls."""
    batch, rows, _ = features.shape
    channels = _GROUPS * min(features.shape[2] // weights.shape[5] + 7, _DEPTHS[0])
    return max(batch * max(rows, weights.shape[1]) * channels, weights.shape[:5].numel() * _GROUPS)


@backend.kernel(
    "deformable_aggregation",
    needs=mx_driving,
    declines=declines_without("deformable_aggregation", check_950=False),
    limits=[CHIP_BEFORE_THE_950, NO_EMPTY_TENSOR, under_2_31("values in a tensor", _most_values)],
)
@on_its_device
def deformable_aggregation(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype, groups = features.dtype, weights.shape[5]
    # In float16 the vendor would round the locations, and each step of the sum.
    features, locations, weights = [
        first_order_only(tensor).float() for tensor in (features, locations, weights)
    ]
    locations = locations.nan_to_num(-1, -1, -1)  # NaN would pass its test of the image's edges.

    # Each of our groups becomes some of the vendor's, which repeat its weight.
    by_group = padded_to(8, features.unflatten(2, (groups, -1)))
    depth = next(depth for depth in _DEPTHS if by_group.shape[3] % depth == 0)
    weights = weights[..., None].expand(*weights.shape, by_group.shape[3] // depth).flatten(5)
    rows = padded_to(_GROUPS * depth, by_group.flatten(2))
    parts = pieces(rows, _GROUPS * depth, 2), pieces(padded_to(_GROUPS, weights), _GROUPS, 5)
    outputs = [
        _aggregate(part, shapes, starts, locations, shares)
        for part, shares in zip(*parts, strict=True)
    ]
    output = trimmed_to(groups * by_group.shape[3], joined(outputs, 2)).unflatten(2, (groups, -1))
    return trimmed_to(features.shape[2] // groups, output).flatten(2).to(dtype)


def _aggregate(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Aggregate channels that fit one call, adding up runs of points, cameras and levels."""
    features, sums = features.contiguous(), []
    runs = map(slices, weights.shape[2:5], (_MOST_POINTS, _MOST_CAMERAS, _MOST_LEVELS))
    for point, camera, level in product(*runs):
        tables = shapes[camera, level], starts[camera, level]
        samples = locations[:, :, point, camera], weights[:, :, point, camera, level]
        sums.append(mx_driving[""].deformable_aggregation(features, *tables, *samples))
    return added(sums)
