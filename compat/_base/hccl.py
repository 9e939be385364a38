"""Gives `all_reduce` on an NPU the float64 that NCCL has, and that HCCL lacks before Atlas A5."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_REDUCTIONS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "prod", "MIN": "amin", "MAX": "amax"}


def with_float64(all_reduce: Callable[..., Any], device_type: str) -> Callable[..., Any]:
    """Return torch's `all_reduce`, changed to reduce a device's float64 exactly, on the host."""
    signature = inspect.signature(all_reduce)

    @wraps(all_reduce)
    def mended(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.dtype != torch.float64 or tensor.device.type != device_type:
            return all_reduce(tensor, *args, **kwargs)
        call = signature.bind(tensor, *args, **kwargs)
        call.apply_defaults()
        op, group, async_op = (call.arguments[name] for name in ("op", "group", "async_op"))
        names = [name for key, name in _REDUCTIONS.items() if op == getattr(dist.ReduceOp, key)]
        if not names or group == dist.GroupMember.NON_GROUP_MEMBER:
            return all_reduce(tensor, *args, **kwargs)
        # Each rank fills its own row with its values' bits, so a sum of integers gathers them.
        shape = dist.get_world_size(group), *tensor.shape
        rows = torch.zeros(shape, dtype=torch.int64, device="cpu")
        rows[dist.get_rank(group)] = tensor.detach().cpu().view(torch.int64)
        rows = rows.to(tensor.device)
        work = all_reduce(rows, group=group, async_op=True)
        work.wait()
        tensor.detach().copy_(getattr(rows.cpu().view(torch.float64), names[0])(0))
        return work if async_op else None

    return mended
