"""torch_scatter's commonest reductions, at the size of a scan's points in their pillars."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType

import torch
from torch import Tensor

import compat
import compat.torch_scatter as ours
from compat._bench.cases import Contest, Options
from compat._bench.workloads import Unavailable, optional

POINTS, CHANNELS, POINTS_PER_GROUP = 200_000, 64, 8

_Reduce = Callable[[Tensor], Tensor]


def bench(options: Options) -> Iterator[Contest | str]:
    """Yield contests against torch's `scatter_reduce`, and against torch_scatter if it is there."""
    try:
        theirs = optional("torch_scatter")
    except Unavailable as error:
        theirs = None
        yield f"No comparison with torch_scatter: {error}."
    generator, groups = torch.Generator().manual_seed(0), POINTS // POINTS_PER_GROUP
    src = torch.randn(POINTS, CHANNELS, generator=generator).to(compat.device())
    index = torch.randint(groups, (POINTS,), generator=generator).to(compat.device())
    rising = index.sort().values
    indptr = torch.searchsorted(rising, torch.arange(groups + 1, device=index.device))

    def scatter(reduce: str, library: ModuleType, rows: Tensor) -> Tensor:
        result: Tensor = library.scatter(rows, index, 0, None, groups, reduce)
        return result

    def segment(reduce: str, library: ModuleType, rows: Tensor) -> Tensor:
        result: Tensor = library.segment_csr(rows, indptr, None, reduce)
        return result

    def in_torch(reduce: str, entries: Tensor, rows: Tensor) -> Tensor:
        places = entries[:, None].expand_as(rows)
        name = "amax" if reduce == "max" else reduce
        zeros = rows.new_zeros(groups, CHANNELS)
        return zeros.scatter_reduce_(0, places, rows, name, include_self=False)

    for title, call, reduce, entries in [
        ("scatter_max", scatter, "max", index),
        ("scatter_mean", scatter, "mean", index),
        ("segment_csr of the maximum", segment, "max", rising),
        ("segment_csr of the mean", segment, "mean", rising),
        ("segment_csr of the sum", segment, "sum", rising),
    ]:
        peers: dict[str, _Reduce] = {"scatter_reduce": partial(in_torch, reduce, entries)}
        if theirs is not None:
            peers["torch_scatter"] = partial(call, reduce, theirs)
        for passes, run in (("forward", _forward), ("forward and backward", _both_passes)):
            yield Contest(
                f"{title}, {POINTS:,} points of {CHANNELS}, {passes}",
                partial(run, partial(call, reduce, ours), src),
                {name: partial(run, peer, src) for name, peer in peers.items()},
                threads=2,
            )


def _forward(reduce: _Reduce, src: Tensor) -> Tensor:
    return reduce(src)


def _both_passes(reduce: _Reduce, src: Tensor) -> Tensor:
    leaf = src.detach().requires_grad_()
    result = reduce(leaf)
    return torch.autograd.grad(result, leaf, result.detach())[0]
