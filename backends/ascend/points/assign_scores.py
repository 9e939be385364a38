"""PAConv's scored offsets, with the points padded and the channels cut to fit."""

from collections.abc import Iterator

from torch import Tensor
from torch.nn.functional import pad

from compat.backends._shared.layout import guarded, joined, pieces
from compat.backends.ascend import backend
from compat.backends.ascend._driving import first_order, past_32_bits, unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

# Backward holds seven copies of a point's kernels, with their channels in blocks of 8.
_VALUES_OF_A_POINT = 5000
_KERNELS, _NEIGHBOURS = _VALUES_OF_A_POINT // 8, 2048


def _declines(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Iterator[str]:
    yield from unfit_for("assign_score_withk", scores, points, centres)
    batch, count, kernels, channels = points.shape
    if kernels > _KERNELS or indices.shape[2] > _NEIGHBOURS:
        yield f"there are over {_KERNELS} kernels, or over {_NEIGHBOURS} neighbours"
    rows = batch * max(count, *indices.shape[1:])
    yield from past_32_bits(rows * kernels * channels, indices.numel() * max(kernels, channels))


@backend.kernel(
    "assign_score_withk",
    declines=_declines,
    needs=mx_driving,
    limits=f"up to {_KERNELS} kernels and {_NEIGHBOURS} neighbours; no empty tensor",
)
@on_its_device
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    scores, indices = first_order(scores.float()), indices.long()
    banks = [first_order(bank.float()) for bank in (points, centres)]
    # The vendor refuses fewer points than there are groups, or neighbours in a group.
    if (missing := max(indices.shape[1:]) - points.shape[1]) > 0:
        banks = [pad(bank, (0, 0, 0, 0, 0, missing)) for bank in banks]
    most, call = _VALUES_OF_A_POINT // points.shape[2] // 8 * 8, mx_driving[""].assign_score_withk
    parts = zip(*[pieces(bank, most, 3) for bank in banks], strict=True)
    sums = [guarded(call(scores, *part, indices, "sum")) for part in parts]
    return joined(sums, 1).to(points.dtype)
