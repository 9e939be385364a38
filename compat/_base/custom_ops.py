"""Registers our own kernels as `torch.library` ops, so that compile and export can hold them."""

import typing
from collections.abc import Callable, Sequence
from inspect import signature
from operator import itemgetter
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import Tensor, nn

from compat._base.arguments import by_name
from compat._base.compiling import hidden_from_dynamo
from compat._base.exporting import is_exporting_to_onnx, refuse_onnx
from compat._base.flop_counters import warning_if_uncounted
from compat._base.torch_private import (
    any_requires_grad,
    dynamo_onnx_registry,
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
# What a `backward` returns: the gradient of each argument that has one, under that argument's name.
Gradients = dict[str, Tensor | None]
_NEEDS = "needs_"


def library_op(
    name: str,
    *,
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Gradients] | None = None,
    draws: bool = False,
    multiplies: bool = False,
    in_onnx: Callable[..., Any] | None = None,
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Return a decorator that turns a function into the op `npu_compat::name`.

    The function's annotations are the op's schema. Call the op by position. The functions below
    take only what their parameters name, and a name that does not exist raises `TypeError` at
    once. `needs_x` tells whether the argument `x` needs a gradient.

    Args:
        name: The op's name in the namespace.
        fake: Returns unfilled results of the right shapes and dtypes. It may name any argument.
        save: Keeps what `backward` needs. It may name `ctx`, `result`, any argument and, unless
            the op takes a list of tensors, any `needs_x`.
        backward: Returns a dict from arguments' names to their gradients. It takes `ctx`, then a
            gradient for each result, then any `needs_x`. A gradient that is not needed is dropped.
            Without a `backward`, differentiating the op raises `NotImplementedError`.
        draws: Whether it may draw random numbers. A compiler that runs it again in backward then
            restores the generator first.
        multiplies: Whether it holds the products of an op with `work`. It then warns a
            `FlopCounterMode` that meets it outside dispatch, as in an exported program.
        in_onnx: What an ONNX export traces in its place, such as a check's result without the
            check. It may name any argument. Without it, the export raises.
    """

    def register(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        schema, names = _schema(function), list(signature(function).parameters)
        takes_lists = "Tensor[]" in schema
        fake_by_position = by_name(fake, names)
        setup = _save_nothing if save is None else _setup_context(save, names, takes_lists)
        derive = _refuse if backward is None else _derivative(backward, names, _results(function))

        randomness = [torch.Tag.nondeterministic_seeded] if draws else []
        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, *randomness))
        kernel = hidden_from_dynamo(function)
        warning = hidden_from_dynamo(warning_if_uncounted(name, function))
        _library.impl(name, warning if multiplies else kernel, "CompositeExplicitAutograd")
        op = getattr(torch.ops.npu_compat, name).default
        torch.library.register_fake(op, _outside_onnx(name, fake_by_position), lib=_library)
        registered = _with_lists(derive) if takes_lists else derive
        torch.library.register_autograd(op, registered, setup_context=setup, lib=_library)

        routed: Any = _route(name, op, kernel, setup, derive, in_onnx and by_name(in_onnx, names))
        routed.__signature__ = signature(function)  # Dispatch reads it, if the op is a kernel.
        return cast("Callable[_Arguments, _Result]", routed)

    return register


def fresh(result: Tensor) -> Tensor:
    """Return a kernel's result as a fake describes it: contiguous, at its memory's start."""
    if result.storage_offset():
        return result.clone(memory_format=torch.contiguous_format)
    return result.contiguous()


def _outside_onnx(name: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an op's fake, which the ONNX exporter meets only in a program that was made earlier."""

    def refusing(*args: Any) -> Any:
        if dynamo_onnx_registry() is not None:
            raise NotImplementedError(
                f"a program from torch.export holds compat's op {name}, which has no ONNX form; "
                "give torch.onnx.export the model itself"
            )
        return fake(*args)

    return refusing


def _save_nothing(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    pass


def _refuse(ctx: Any, *grads: Any) -> Any:
    raise NotImplementedError(
        "this kernel has no second derivative; run it under compat.use_backend('reference')"
    )


def _results(function: Callable[..., Any]) -> int:
    """Return the number of tensors that `function` returns."""
    return len(typing.get_args(signature(function).return_annotation)) or 1


def _setup_context(
    save: Callable[..., None], names: Sequence[str], takes_lists: bool
) -> Callable[..., None]:
    """Wrap `save` as the `setup_context` that autograd calls."""
    # Until backward, torch has a flag for each tensor of a list, which would shift the others.
    flags = [] if takes_lists else [_NEEDS + name for name in names]
    offered = ["ctx", "result", *names, *flags]
    if {"ctx", "result"} & set(names):
        raise TypeError("an op with a `save` cannot call an argument `ctx` or `result`")
    by_name(save, offered)  # This checks the names. Its wrapper would slow every training call.
    wanted = list(signature(save).parameters)
    if len(wanted) < 2:
        raise TypeError(f"a save takes ctx and what it keeps, not {wanted}")
    pick = itemgetter(*map(offered.index, wanted))

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(*pick((ctx, output, *inputs)))

    def setup_context_with_flags(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(*pick((ctx, output, *inputs, *ctx.needs_input_grad)))

    return setup_context_with_flags if set(flags) & set(wanted) else setup_context


def _derivative(
    backward: Callable[..., Gradients], names: Sequence[str], results: int
) -> Callable[..., tuple[Any, ...]]:
    """Wrap `backward` as the one that autograd calls, which has an entry for each argument."""
    places = {name: place for place, name in enumerate(names)}
    flags = {_NEEDS + name: place for name, place in places.items()}
    parameters = list(signature(backward).parameters)
    leading, asked = parameters[: 1 + results], parameters[1 + results :]
    if len(leading) <= results or flags.keys() & leading or set(asked) - flags.keys():
        raise TypeError(
            f"a backward takes ctx, {results} gradient(s) and any of {list(flags)}, "
            f"not {parameters}"
        )
    asked_places = [flags[flag] for flag in asked]

    def derivative(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad
        gradients = backward(ctx, *grads, *[needed[place] for place in asked_places])
        in_order: list[Tensor | None] = [None] * len(names)
        for name, gradient in gradients.items():
            if name not in places:
                raise TypeError(f"there is a gradient for {name!r}, but the arguments are {names}")
            if needed[places[name]]:
                in_order[places[name]] = gradient
        return tuple(in_order)

    return derivative


def _with_lists(derivative: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
    """Wrap a derivative so that it has a `None` for each tensor of a list, as a library's must."""

    def with_lists(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        entries = zip(derivative(ctx, *grads), ctx.needs_input_grad, strict=True)
        return tuple(
            [None] * len(needed) if isinstance(needed, list) else gradient
            for gradient, needed in entries
        )

    return with_lists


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
    in_onnx: Callable[..., Any] | None,
) -> Callable[..., Any]:
    """Call the op in the cheapest way that is right for whatever is watching."""

    def run_and_save(ctx: Any, *args: Any) -> Any:
        output = kernel(*args)
        save(ctx, args, output)
        return output

    def function(**methods: Callable[..., Any]) -> Any:
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name, (torch.autograd.Function,), {**members, "generate_vmap_rule": True})

    eager = function(forward=run_and_save, backward=backward)
    # torch.func cannot use a registered derivative, and forward-mode AD would drop its tangent.
    transformable = function(forward=lambda *args: op(*args), setup_context=save, backward=backward)

    def watched(*args: Any) -> Any:
        if in_onnx is not None and is_exporting_to_onnx():
            return in_onnx(*args)
        refuse_onnx(name)
        return op(*args)

    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling():
            return watched(*args)
        if is_transformed():
            return transformable.apply(*args)
        # Torch's dispatcher takes several times as long as a small kernel does.
        if is_watched() or not _are_plain(args):
            return watched(*args)
        if torch.is_grad_enabled() and any_requires_grad(*args):
            return eager.apply(*args)
        return kernel(*args)

    return call


def holds_values(*tensors: Tensor | None) -> bool:
    """Tell whether these tensors can be read, as a meta or a fake one cannot."""
    return _are_plain(tensors)


def _are_plain(arguments: Sequence[object]) -> bool:
    """Tell whether the memory of every tensor among `arguments` simply holds its values."""
    for argument in arguments:
        kind = type(argument)
        if kind in _SETTINGS:  # Asking whether one of these is a tensor is slow.
            continue
        if isinstance(argument, Tensor):
            if kind not in PLAIN_TENSORS or not has_storage(argument):
                return False
            if argument.is_meta or argument.is_neg() or is_zero_tensor(argument):
                return False
        elif isinstance(argument, (list, tuple)) and not _are_plain(argument):
            return False
    return True
