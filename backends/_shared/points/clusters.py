"""The call of our C++ for breadth-first clustering, on the host."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.compiled import native
from compat.backends._shared.dense import dense


def _new_clusters(spans: Tensor) -> tuple[Tensor, Tensor]:
    context = torch.library.get_ctx()
    members, starts = context.new_dynamic_size(), context.new_dynamic_size()
    return spans.new_empty(members, 2), spans.new_empty(starts)


@library_op("breadth_first_clusters", fake=_new_clusters)
def compiled_clusters(
    labels: Tensor, neighbours: Tensor, spans: Tensor, least: int
) -> tuple[Tensor, Tensor]:
    """Run `breadth_first_clusters` in C++, on the host's tensors."""
    return native().breadth_first_clusters(*dense(labels.long(), neighbours, spans), least)
