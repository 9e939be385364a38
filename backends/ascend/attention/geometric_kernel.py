"""Geometric kernel attention by mx_driving, cut into calls that its backward can hold."""

from itertools import product

from torch import Tensor

from compat.backends._shared.layout import added, joined, padded_to, pieces, slices, trimmed_to
from compat.backends._shared.vendor_autograd import first_order_only
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import CHIP_BEFORE_THE_950, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

# Backward sums a head's channels in one vector, and holds three copies of all of a query's samples.
_MOST_DEPTH, _MOST_POINTS, _MOST_SAMPLES = 64, 32, 128
# Forward rounds its number of tasks up to a multiple of 8, and would write past its output.
_QUERY_MULTIPLE = 8
_LAST_EXACT_FLOAT = 2**24


def _most_values(value: Tensor, pixels: Tensor) -> int:
    """Return a bound on the size of the largest tensor in one of the vendor's calls."""
    batch, rows, heads, depth = value.shape
    queries, channels = pixels.shape[1] + _QUERY_MULTIPLE, min(depth + 7, _MOST_DEPTH)
    return batch * heads * max(max(rows, queries) * channels, queries * pixels.shape[3:].numel())


@backend.kernel(
    "geometric_kernel_attention",
    needs=mx_driving,
    declines=declines_without("geometric_kernel_attention", check_950=False),
    limits=[CHIP_BEFORE_THE_950, NO_EMPTY_TENSOR, under_2_31("values in a tensor", _most_values)],
)
@on_its_device
def geometric_kernel_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> Tensor:
    _, queries, heads, levels, points = weights.shape
    rows = padded_to(8, first_order_only(value).float())
    # The vendor takes floats, which forward truncates and backward rounds. Whole ones agree.
    pixels = padded_to(_QUERY_MULTIPLE, pixels.clamp(0, _LAST_EXACT_FLOAT).float(), 1)
    weights = padded_to(_QUERY_MULTIPLE, first_order_only(weights).float(), 1)

    room_for_a_level = min((points + 7) // 8 * 8, _MOST_POINTS)
    most_levels = min(levels, _MOST_SAMPLES // room_for_a_level)
    runs = list(product(slices(levels, most_levels), slices(points, _MOST_POINTS)))

    def attend(part: Tensor, head: slice) -> Tensor:
        sums = []
        for level, point in runs:
            tables = shapes[level].int(), starts[level].int()
            samples = pixels[:, :, head, level, point], weights[:, :, head, level, point]
            arguments = [tensor.contiguous() for tensor in (part, *tables, *samples)]
            sums.append(mx_driving[""].geometric_kernel_attention(*arguments))
        return added(sums).view(*weights.shape[:2], *part.shape[2:])

    outputs = [
        joined([attend(part, head) for part in pieces(rows[:, :, head], _MOST_DEPTH, 3)], 3)
        for head in slices(heads, _MOST_SAMPLES // (most_levels * room_for_a_level))
    ]
    output = trimmed_to(value.shape[3], joined(outputs, 2)[:, :queries])
    return output.flatten(2).to(value.dtype).contiguous()
