"""Breadth-first clustering by Pointcept's pointgroup_ops, which does it on the host."""

from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import pointgroup_ops

# It keeps four bytes for each point on the stack.
_MOST_POINTS = 2**20


@backend.kernel(
    "breadth_first_clusters",
    needs=pointgroup_ops,
    limits=[
        NO_EMPTY_TENSOR,
        Limit("up to 2^20 points", lambda labels: len(labels) <= _MOST_POINTS),
    ],
)
def breadth_first_clusters(
    labels: Tensor, neighbours: Tensor, spans: Tensor, least: int
) -> tuple[Tensor, Tensor]:
    ranks = labels.cpu().unique(return_inverse=True)[1].int()  # Labels may not fit in int32.
    lists = neighbours.cpu().contiguous(), spans.cpu().contiguous()
    members, starts = ranks.new_empty(0), ranks.new_empty(0)
    pointgroup_ops[""].bfs_cluster(ranks, *lists, members, starts, len(labels), least)
    return members.to(labels.device), starts.to(labels.device)
