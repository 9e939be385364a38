"""The base of the classes that are autograd functions in the original libraries.

An op has its own gradients and its own graph for ONNX, so `apply` calls it and nothing else. Only
once a subclass or a patch brings another `forward`, `backward` or `symbolic` does the call go
through torch's machinery, where the inherited methods do what the original's do.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from torch.autograd.function import FunctionCtx, FunctionMeta

from compat._base.compiling import hidden_from_dynamo
from compat._base.exporting import is_exporting_to_onnx
from compat._shared._replay import gradients, remember

_Op = TypeVar("_Op", bound=Callable[..., Any])


class _TracedAsPython(FunctionMeta):
    """Under torch's own metaclass, `torch.compile` would pass over `apply` and trace `forward`."""


class Function(torch.autograd.Function, metaclass=_TracedAsPython):
    """An autograd function around an op.

    A direct subclass gives the op as a static `apply`. It gains a `forward` and a `backward`.
    """

    apply: ClassVar[Callable[..., Any]]
    # The arguments to which the op writes, and which may be `None`.
    _writes_to: ClassVar[tuple[str, ...]] = ()
    _own_forward: ClassVar[Callable[..., Any]]
    _own_symbolic: ClassVar[Callable[..., Any] | None]

    def __init_subclass__(cls) -> None:
        """Build the methods of a direct subclass around its op."""
        if Function not in cls.__bases__:
            return
        op = cls.apply
        methods = {
            "apply": classmethod(_apply_for(op)),
            "forward": (forward := staticmethod(_forward_for(op, cls._writes_to))),
            "_own_forward": forward,
            "_own_symbolic": vars(cls).get("symbolic"),
        }
        for name, method in methods.items():
            setattr(cls, name, method)
        for function in (vars(cls)["apply"].__func__, cls.forward):
            function.__module__ = cls.__module__
            function.__qualname__ = f"{cls.__qualname__}.{function.__name__}"
        if getattr(op, "_is_applied", False):
            op.__globals__[op.__name__] = cls.apply

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Return a gradient or `None` for each argument of `forward`, by running the op again."""
        return gradients(ctx, grad_outputs)

    _own_backward = backward


def applied(op: _Op) -> _Op:
    """Mark a function that is `SomeFunction.apply` in the original.

    The class that takes it as its `apply` then binds its name to that method. So a call follows
    patches of the class, which mmdeploy finds as the function's `__self__`.
    """
    vars(op)["_is_applied"] = True
    return op


def is_altered(cls: type[Function]) -> bool:
    """Tell whether a call must now reach a method that a subclass or a patch has brought."""
    return (
        cls.forward is not cls._own_forward
        or cls.backward is not cls._own_backward
        or (_has_another_symbolic(cls) and is_exporting_to_onnx())
    )


def _has_another_symbolic(cls: type[Function]) -> bool:
    symbolic = getattr(cls, "symbolic", None)
    return symbolic is not None and symbolic is not cls._own_symbolic


@hidden_from_dynamo
def _altered_call(cls: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    takes_ctx = cls.setup_context is Function.setup_context
    if kwargs:  # Autograd follows only what is passed by position.
        bound = inspect.signature(cls.forward).bind(*[None] * takes_ctx, *args, **kwargs)
        bound.apply_defaults()
        args = bound.args[takes_ctx:]
    if is_exporting_to_onnx() and not _has_another_symbolic(cls):
        # The inherited symbolic knows nothing of the new forward, and writes a custom operator.
        ctx = FunctionCtx()
        vars(ctx)["needs_input_grad"] = (False,) * len(args)
        with torch.no_grad():
            return cls.forward(*[ctx] * takes_ctx, *args)
    return super(Function, cls).apply(*args)  # type: ignore[no-untyped-call]


def _apply_for(op: Callable[..., Any]) -> Callable[..., Any]:
    def apply(cls: type[Function], /, *args: Any, **kwargs: Any) -> Any:
        return _altered_call(cls, args, kwargs) if is_altered(cls) else op(*args, **kwargs)

    apply.__doc__ = op.__doc__
    vars(apply)["__signature__"] = _signature_after("cls", op)
    # `torch.compile` limits the graphs of one code object, which every op would share.
    apply.__code__ = apply.__code__.replace()
    return apply


def _forward_for(op: Callable[..., Any], writes_to: tuple[str, ...]) -> Callable[..., Any]:
    signature = inspect.signature(op)

    def forward(ctx: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Return what `apply` does, and keep the arguments in `ctx` for `backward`."""
        result = op(*args, **kwargs)
        if ctx is not None:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            remember(ctx, op, bound.arguments | dict.fromkeys(writes_to))
        return result

    vars(forward)["__signature__"] = _signature_after("ctx", op)
    return forward


def _signature_after(first: str, op: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(op)
    added = inspect.Parameter(first, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return signature.replace(parameters=[added, *signature.parameters.values()])
