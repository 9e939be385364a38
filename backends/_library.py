"""Registers our own kernels as `torch.library` ops, so that compile and export can hold them."""

import sys
import typing
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch.autograd import forward_ad

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# `torch.library.custom_op` would import dynamo on the first call, which takes a second.
_library = torch.library.Library("npu_compat", "FRAGMENT")


def _save_nothing(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    pass


def _refuse(ctx: Any, *grads: Any) -> Any:
    raise NotImplementedError(
        "this kernel has no second derivative; run it under compat.use_backend('reference')"
    )


def library_op(
    name: str,
    *,
    fake: Callable[..., Any],
    save: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] = _refuse,
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Turn the decorated function into the op `npu_compat::name`, with its annotations as schema.

    `save(ctx, inputs, output)` keeps what `backward(ctx, *grads)` needs. Call the op by position.
    """

    def register(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        _library.define(name + _schema(function), tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, hidden_from_dynamo(function), "CompositeExplicitAutograd")
        op = getattr(torch.ops.npu_compat, name).default
        torch.library.register_fake(op, fake, lib=_library)
        torch.library.register_autograd(op, backward, setup_context=save, lib=_library)
        return cast("Callable[_Arguments, _Result]", _with_torch_func(op, save, backward))

    return register


def _schema(function: Callable[..., Any]) -> str:
    # Torch 2.6 knows a sequence only by its name in `typing`.
    old_sequence: Any = typing.Sequence
    for name, annotation in function.__annotations__.items():
        origin: object = typing.get_origin(annotation)
        if origin is Sequence:
            function.__annotations__[name] = old_sequence[typing.get_args(annotation)]
    return torch.library.infer_schema(function, mutates_args=())


def outside_the_graph(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`torch.compiler.assume_constant_result`, without the second that importing dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, dynamo would go on to trace the function's own Python."""
    hidden = cache(partial(torch.compiler.disable, function))
    return lambda *args: (hidden() if "torch._dynamo" in sys.modules else function)(*args)


def _with_torch_func(
    op: Callable[..., Any], save: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Run the op in a Function where a registered derivative will not do.

    `torch.func` cannot use one, and forward-mode AD would drop its tangent with no error.
    """

    class Transformable(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*args: Any) -> Any:
            return op(*args)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            save(ctx, inputs, output)

        @staticmethod
        def backward(ctx: Any, *grads: Any) -> Any:
            return tuple(None if isinstance(g, list) else g for g in backward(ctx, *grads))

    def call(*args: Any) -> Any:
        if not torch.compiler.is_compiling() and (
            torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
        ):
            return Transformable.apply(*args)  # type: ignore[no-untyped-call]
        return op(*args)

    return call
