"""Numbers the members of groups, by a stable sort."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import given, op, run
from compat.backends.onnx._rows import sorted_into_runs


@backend.kernel("ranks_in_groups")
def ranks_in_groups(groups: Tensor) -> Tensor:
    order, _, ranks = sorted_into_runs(given(groups).long())
    return run(op("ScatterElements", ranks, order, ranks), groups.shape)
