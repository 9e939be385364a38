"""PAConv's scored offsets, as products of matrices."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import arange, given, run


@backend.kernel("assign_score_withk", note="it holds every neighbour's features for every kernel")
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    banks = given(points)
    batch, count, kernels, channels = (banks.size(axis) for axis in range(4))
    rows = given(indices).long() + arange(batch)[:, None, None] * count
    members, middles = (
        given(bank).reshape(batch * count, kernels, channels).take(at)
        for bank, at in ((points, rows), (centres, rows[..., :1]))
    )
    sums = (given(scores)[:, :, :, None] @ (members - middles))[:, :, :, 0]
    shape = points.shape[0], points.shape[3], *indices.shape[1:]
    return run(sums.permute(0, 3, 1, 2), shape, points.dtype)
