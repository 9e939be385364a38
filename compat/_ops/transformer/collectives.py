"""Collectives with the gradients that parallel layers need. Shards lie along axis 0."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from compat.dispatch._checking import check_thread

Group = Any
_Collective = Callable[[Tensor, Group], Tensor]


def group_size(group: Group) -> int:
    """Return the number of processes in `group`, or 1 without `torch.distributed`.

    `None` is the default group.
    """
    if check_thread.running.value and check_thread.owns_this_thread():
        return 1  # No other rank takes part in a check.
    return dist.get_world_size(group) if dist.is_available() and dist.is_initialized() else 1


def rank_in(group: Group) -> int:
    """Return this process's place in `group`, which is 0 in a group of one."""
    return dist.get_rank(group) if group_size(group) > 1 else 0


def share_of(name: str, count: int, size: int) -> int:
    """Return each of `size` processes' part of `count`, which must divide evenly."""
    if count % size:
        raise ValueError(f"{name} is {count}, which does not divide among {size} processes")
    return count // size


def maximum_over(values: Tensor, group: Group) -> Tensor:
    """Return the largest of each of `values` over the group. It is not differentiable."""
    if group_size(group) == 1:
        return values
    values = values.clone()
    dist.all_reduce(values, dist.ReduceOp.MAX, group)
    return values


def all_reduce(x: Tensor, group: Group) -> Tensor:
    """Return the sum of `x` over the group.

    Every rank then uses it alike, so its gradient passes through unchanged.
    """
    return _apply(x, group, _sum, _same)


def sum_gradient(x: Tensor, group: Group) -> Tensor:
    """Return `x`, and in backward add up the parts of its gradient that the ranks compute."""
    return _apply(x, group, _same, _sum)


def all_gather(x: Tensor, group: Group) -> Tensor:
    """Return every rank's `x`, joined along axis 0. The gradient is summed and scattered."""
    return _apply(x, group, _gather, _scatter)


def reduce_scatter(x: Tensor, group: Group) -> Tensor:
    """Return this rank's shard of the sum of `x` over the group. The gradient is gathered."""
    return _apply(x, group, _scatter, _gather)


def all_to_all(x: Tensor, group: Group) -> Tensor:
    """Send `x[i]` to rank `i`, and return what each rank sent us. The gradient goes back so."""
    return _apply(x, group, _transpose, _transpose)


def pass_on(tensors: Sequence[Tensor], group: Group) -> Callable[[], Sequence[Tensor]]:
    """Start to send tensors to the next rank of a ring, and to receive those of the one before.

    The function that is returned waits for both, and gives what arrived. It is not differentiable.
    """
    rank, size = rank_in(group), group_size(group)
    after, before = (dist.get_global_rank(group, (rank + step) % size) for step in (1, -1))
    outgoing = [x.contiguous() for x in tensors]
    incoming = [torch.empty_like(x) for x in outgoing]
    sends = [dist.P2POp(dist.isend, x, after, group) for x in outgoing if x.numel()]
    receipts = [dist.P2POp(dist.irecv, x, before, group) for x in incoming if x.numel()]
    # A backend that runs them in turn would hang if all ranks began by sending.
    moves = receipts + sends if rank % 2 else sends + receipts
    requests = dist.batch_isend_irecv(moves) if moves else []

    def arrival() -> Sequence[Tensor]:
        for request in requests:
            request.wait()
        outgoing.clear()
        return incoming

    return arrival


def _apply(x: Tensor, group: Group, forward: _Collective, backward: _Collective) -> Tensor:
    if group_size(group) == 1:
        return x
    y: Tensor = _Exchange.apply(x, group, forward, backward)  # type: ignore[no-untyped-call]
    return y


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, group: Group, forward: _Collective, backward: _Collective
    ) -> Tensor:
        ctx.reverse = group, backward, forward
        return forward(x, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _apply(grad, *ctx.reverse), None, None, None


def _same(x: Tensor, group: Group) -> Tensor:
    return x


def _sum(x: Tensor, group: Group) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


def _gather(x: Tensor, group: Group) -> Tensor:
    whole = x.new_empty(len(x) * group_size(group), *x.shape[1:])
    if whole.numel():
        gather = _newest("all_gather_single", "all_gather_into_tensor")
        gather(whole, x.contiguous(), group=group)
    return whole


def _scatter(x: Tensor, group: Group) -> Tensor:
    length = share_of("the sequence axis, 0,", len(x), group_size(group))
    shard = x.new_empty(length, *x.shape[1:])
    if shard.numel():
        scatter = _newest("reduce_scatter_single", "reduce_scatter_tensor")
        scatter(shard, x.contiguous(), group=group)
    return shard


def _transpose(x: Tensor, group: Group) -> Tensor:
    received = x.new_empty(x.shape)
    if received.numel():
        dist.all_to_all_single(received, x.contiguous(), group=group)
    return received


def _newest(name: str, old_name: str) -> Any:
    return getattr(dist, name, None) or getattr(dist, old_name)
