"""Gives an autograd function the gradients of an op, by running the op again in `backward`.

Keeping the op's graph instead would hold its memory for as long as anything holds the result.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat.dispatch._autocast import autocast_dtype, autocast_is_on


class _Call(NamedTuple):
    op: Callable[..., Any]
    settings: dict[str, Any]  # Every argument in its order, with `None` for a tensor.
    tensors: list[str]
    autocast: dict[str, Any]


def remember(ctx: Any, op: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Save a call's tensors in their order, and each setting as the attribute of its name."""
    tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    ctx.save_for_backward(*tensors.values())
    for name in arguments.keys() - tensors.keys():
        setattr(ctx, name, arguments[name])
    kind = next((x.device.type for x in tensors.values() if not x.is_meta), "cpu")
    autocast = {"device_type": kind, "enabled": autocast_is_on(kind)}
    if autocast["enabled"]:
        autocast["dtype"] = autocast_dtype(kind, torch.float32)
    ctx._compat_call = _Call(op, {**arguments, **dict.fromkeys(tensors)}, list(tensors), autocast)


def gradients(ctx: Any, grad_outputs: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """Return a gradient or `None` for each argument of the call that `ctx` remembers."""
    call: _Call | None = getattr(ctx, "_compat_call", None)
    if call is None:
        raise RuntimeError(
            "the inherited backward needs the inherited forward to have run on the same ctx; "
            "call it from your forward, or override backward too"
        )
    tensors = dict(zip(call.tensors, ctx.saved_tensors, strict=False))
    builds_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(**call.autocast):
        # A subclass may have computed its arguments, so any of them may need a gradient.
        sources = {
            name: x.view_as(x) if builds_graph and x.requires_grad else x.detach().requires_grad_()
            for name, x in tensors.items()
            if x.is_floating_point()
        }
        result = call.op(**call.settings | tensors | sources)
    pairs = zip([result] if isinstance(result, Tensor) else result, grad_outputs, strict=False)
    used = [(y, grad) for y, grad in pairs if grad is not None and y.requires_grad]
    if not used:
        return (None,) * len(call.settings)
    outputs, grads = zip(*used, strict=True)
    found = torch.autograd.grad(
        outputs, list(sources.values()), grads, create_graph=builds_graph, allow_unused=True
    )
    return tuple(map(dict(zip(sources, found, strict=True)).get, call.settings))
