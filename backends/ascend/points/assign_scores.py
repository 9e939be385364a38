"""PAConv's scored offsets, with the points padded and the channels cut to fit."""

from torch import Tensor

from compat._base.padding import pad
from compat.backends import Limit
from compat.backends._shared.layout import joined, pieces
from compat.backends._shared.vendor_autograd import first_order_only, with_safe_gradient
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

# Backward holds seven copies of a point's kernels, with their channels in blocks of 8.
_VALUES_OF_A_POINT = 5000
_MOST_KERNELS, _MOST_NEIGHBOURS = _VALUES_OF_A_POINT // 8, 2048


def _most_values(points: Tensor, indices: Tensor) -> int:
    """Return the size of the largest tensor in the vendor's calls, once the points are padded."""
    batch, count, kernels, channels = points.shape
    rows = batch * max(count, *indices.shape[1:])
    return max(rows * kernels * channels, indices.numel() * max(kernels, channels))


@backend.kernel(
    "assign_score_withk",
    needs=mx_driving,
    declines=declines_without("assign_score_withk"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit(f"up to {_MOST_KERNELS} kernels", lambda points: points.shape[2] <= _MOST_KERNELS),
        Limit(
            f"up to {_MOST_NEIGHBOURS:,} neighbours",
            lambda indices: indices.shape[2] <= _MOST_NEIGHBOURS,
        ),
        under_2_31("values in a tensor", _most_values),
    ],
)
@on_its_device
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    scores, indices = first_order_only(scores.float()), indices.long()
    banks = [first_order_only(bank.float()) for bank in (points, centres)]
    # The vendor refuses fewer points than there are groups, or neighbours in a group.
    if (missing := max(indices.shape[1:]) - points.shape[1]) > 0:
        banks = [pad(bank, (0, 0, 0, 0, 0, missing)) for bank in banks]
    most = _VALUES_OF_A_POINT // points.shape[2] // 8 * 8
    call = mx_driving[""].assign_score_withk
    parts = zip(*[pieces(bank, most, 3) for bank in banks], strict=True)
    sums = [with_safe_gradient(call(scores, *part, indices, "sum")) for part in parts]
    return joined(sums, 1).to(points.dtype)
