"""Random walks, a step at a time for all of them at once."""

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import chunks
from compat.backends.reference import backend


@backend.kernel("random_walks")
def random_walks(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """Return the nodes and edges of walks, as `compat._ops.graphs.walks.random_walks` states.

    The graph and `start` are checked, and int64. `draws`, `[walks, steps]`, lie in [0, 1). A step
    takes the first edge at which the running sum of the weights passes that share of their total.
    The first step, and each where `p` and `q` are 1, gives every edge the weight 1.
    """
    nodes = start[:, None].repeat(1, draws.shape[1] + 1)
    edges = torch.full_like(nodes[:, 1:], -1, memory_format=torch.contiguous_format)
    if not len(col) or not len(start):
        return nodes, edges
    degrees = rowptr.diff()
    bias = None if p == q == 1 else _Bias(rowptr, col, p, q)
    for step, draw in enumerate(draws.T):
        here = nodes[:, step]
        degree = degrees[here]
        if bias is None or step == 0:
            rank = (draw * degree).long()
        else:
            rank = bias.choose(nodes[:, step - 1], here, draw)
        edge = torch.where(degree > 0, rowptr[here] + rank.minimum(degree - 1), -1)
        edges[:, step], nodes[:, step + 1] = edge, torch.where(degree > 0, col[edge], here)
    return nodes, edges


class _Bias:
    """Weighs each walk's edges, padded to the most that any node has."""

    def __init__(self, rowptr: Tensor, col: Tensor, p: float, q: float) -> None:
        self.rowptr, self.col, self.p, self.q = rowptr, col, p, q
        self.ranks = torch.arange(max(int(rowptr.diff().max()), 1), device=col.device)

    def choose(self, previous: Tensor, here: Tensor, draws: Tensor) -> Tensor:
        """Return the rank, among its node's edges, of the one that each walk takes."""
        parts = chunks(len(here), len(self.ranks), here.device)
        return torch.cat([self._choose(previous[n], here[n], draws[n]) for n in parts])

    def _choose(self, previous: Tensor, here: Tensor, draws: Tensor) -> Tensor:
        ahead, beside = self._neighbours(here), self._neighbours(previous).sort().values
        places = torch.searchsorted(beside, ahead).clamp_(max=len(self.ranks) - 1)
        is_back = ahead == previous[:, None]
        is_near = (beside.gather(1, places) == ahead) & (ahead >= 0) & ~is_back
        is_far = (ahead >= 0) & ~is_back & ~is_near
        back, near, far = (kind.cumsum(1).to(draws.dtype) for kind in (is_back, is_near, is_far))
        sums = back / self.p + near + far / self.q
        return (sums <= draws[:, None] * sums[:, -1:]).sum(1)

    def _neighbours(self, nodes: Tensor) -> Tensor:
        edges = self.rowptr[nodes, None] + self.ranks
        exists = edges < self.rowptr[nodes + 1, None]
        return torch.where(exists, self.col[edges * exists], -1)
