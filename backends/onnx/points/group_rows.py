"""Groups the rows of stacked samples' features."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import concat, full, given, run


@backend.kernel("group_rows")
def group_rows(features: Tensor, rows: Tensor) -> Tensor:
    table = given(features)
    taken = concat([full(0.0, 1, table.size(1)), table]).take(given(rows) + 1)
    shape = rows.shape[0], features.shape[1], rows.shape[1]
    return run(taken.permute(0, 2, 1), shape, features.dtype)
