"""Registers our own kernels as `torch.library` ops, so that compile and export can hold them."""

import typing
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import Tensor, nn

from compat._base.compiling import hidden_from_dynamo
from compat._base.torch_private import (
    any_requires_grad,
    has_storage,
    is_transformed,
    is_watched,
    is_zero_tensor,
)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# `torch.library.custom_op` would import dynamo on the first call, which takes a second.
_library = torch.library.Library("npu_compat", "FRAGMENT")
_SETTINGS = frozenset({int, float, bool, str, type(None), torch.dtype})
# A subclass, such as a fake or a sharded tensor, may not hold its values.
PLAIN_TENSORS = Tensor, nn.Parameter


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
        kernel = hidden_from_dynamo(function)
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        op = getattr(torch.ops.npu_compat, name).default
        torch.library.register_fake(op, fake, lib=_library)
        torch.library.register_autograd(op, backward, setup_context=save, lib=_library)
        return cast("Callable[_Arguments, _Result]", _route(name, op, kernel, save, backward))

    return register


def _schema(function: Callable[..., Any]) -> str:
    # Torch 2.6 knows a sequence only by its name in `typing`.
    old_sequence: Any = typing.Sequence
    for name, annotation in function.__annotations__.items():
        origin: object = typing.get_origin(annotation)
        if origin is Sequence:
            function.__annotations__[name] = old_sequence[typing.get_args(annotation)]
    return torch.library.infer_schema(function, mutates_args=())


def _route(
    name: str,
    op: Callable[..., Any],
    kernel: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Call the op in the cheapest way that is right for whatever is watching."""

    def differentiate(ctx: Any, *grads: Any) -> Any:
        return tuple(None if isinstance(g, list) else g for g in backward(ctx, *grads))

    def run_and_save(ctx: Any, *args: Any) -> Any:
        output = kernel(*args)
        save(ctx, args, output)
        return output

    def function(**methods: Callable[..., Any]) -> Any:
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name, (torch.autograd.Function,), {**members, "generate_vmap_rule": True})

    eager = function(forward=run_and_save, backward=differentiate)
    # torch.func cannot use a registered derivative, and forward-mode AD would drop its tangent.
    transformable = function(
        forward=lambda *args: op(*args), setup_context=save, backward=differentiate
    )

    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*args)
        if is_transformed():
            return transformable.apply(*args)
        # Torch's dispatcher takes several times as long as a small kernel does.
        if is_watched() or not _are_plain(args):
            return op(*args)
        if torch.is_grad_enabled() and any_requires_grad(*args):
            return eager.apply(*args)
        return kernel(*args)

    return call


def _are_plain(arguments: Sequence[object]) -> bool:
    """False if there is a tensor whose memory does not simply hold its values."""
    for argument in arguments:
        kind = type(argument)
        if kind in _SETTINGS:  # Asking whether one of these is a tensor is slow.
            continue
        if isinstance(argument, Tensor):
            if kind not in PLAIN_TENSORS or not has_storage(argument):
                return False
            if argument.is_meta or argument.is_neg() or is_zero_tensor(argument):
                return False
        elif isinstance(argument, list | tuple) and not _are_plain(argument):
            return False
    return True
