"""The product that adds a linear layer's weight gradient to a running total."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat._ops._checks.tensors import check_floating, check_same_device
from compat.dispatch import Draw, Form, Op, Work, counted, is_counting

_HALVES = (torch.float16, torch.bfloat16)


def add_weight_gradient(total: Tensor, grad: Tensor, x: Tensor, overwrite: bool = False) -> None:
    """Add `grad.T @ x` to `total` in place, or with `overwrite` put it there. No gradient flows.

    `grad` is `[..., out]`, `x` is `[..., in]` and `total` is `[out, in]`. The factors are
    multiplied in their own dtype, the sums are in at least float32, and each is rounded once.
    """
    for name, tensor in (("main_grad", total), ("grad_output", grad), ("input", x)):
        check_floating(name, tensor)
    check_same_device(main_grad=total, grad_output=grad, input=x)
    grad, x = (torch.atleast_2d(each.detach()).flatten(0, -2) for each in (grad, x))
    if len(grad) != len(x) or grad.dtype != x.dtype:
        raise ValueError(
            f"grad_output and input must have the same rows and dtype, but have {len(grad)} of "
            f"{grad.dtype} and {len(x)} of {x.dtype}"
        )
    if total.shape != (shape := (grad.shape[1], x.shape[1])):
        raise ValueError(f"main_grad must have shape {list(shape)}, not {list(total.shape)}")
    total = total.detach()
    if not (grad.numel() and x.numel()):
        if overwrite:
            total.zero_()
    elif x.dtype in _HALVES and total.dtype == torch.float32:
        weight_gradient(grad, x, total, overwrite, True)
    elif is_counting():  # Torch does not count a product in place.
        counted(
            "weight_gradient",
            _add_in_plain_torch,
            (grad, x, total, overwrite),
            lambda *_: _work(grad, x),
        )
    else:
        _add_in_plain_torch(grad, x, total, overwrite)


def _work(grad: Tensor, x: Tensor) -> Work:
    return Work(grad.numel() * x.shape[1])


def _add_in_plain_torch(grad: Tensor, x: Tensor, total: Tensor, overwrite: bool) -> None:
    with torch.autocast(x.device.type, enabled=False):
        if total.dtype == x.dtype:
            total.addmm_(grad.T, x, beta=0 if overwrite else 1)
            return
        wide = torch.promote_types(working_dtype(x.dtype), total.dtype)
        product = grad.T.to(wide) @ x.to(wide)
    (total.copy_ if overwrite else total.add_)(product)


def _sample(
    rows: int, outputs: int, inputs: int, overwrite: bool, transposed: bool = False
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        grad, x = (draw.floats(draw.raw_normal(rows, n), grad=False) for n in (outputs, inputs))
        total = draw.floats(draw.raw_normal(outputs, inputs), torch.float32, grad=False)
        return grad.T.contiguous().T if transposed else grad, x, total, overwrite, False

    return make


_weight_gradient = Op[Tensor](
    "weight_gradient",
    Form(
        "grad[rows Out] x[rows In] total[Out In] -> [Out In]",
        cut="Out In",
        products="rows Out In",
        in_place="in_place",
    ),
)


@_weight_gradient.define(
    {
        "added": _sample(64, 32, 48, False),
        "odd": _sample(301, 19, 75, False, transposed=True),
        "overwritten": _sample(7, 5, 3, True),
    },
    dtypes=_HALVES,
    work=_work,
)
def weight_gradient(
    grad: Tensor, x: Tensor, total: Tensor, overwrite: bool, in_place: bool
) -> Tensor:
    """Return `total + grad.T @ x`, or with `overwrite` the product alone, in float32.

    `grad` is `[rows, out]` and `x` is `[rows, in]`, both in 16 bits and not empty. `total` is
    float32 `[out, in]`, and with `in_place` it receives the result.
    """
    result = _weight_gradient.dispatch(grad, x, total, overwrite, in_place)
    return total.copy_(result) if in_place and result is not total else result
