"""Registers our own kernels as `torch.library` ops, so that compile and export can hold them."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# `torch.library.custom_op` would import dynamo on the first call, which takes a second.
_library = torch.library.Library("npu_compat", "FRAGMENT")


def library_op(
    name: str, *, fake: Callable[..., Any], key: str = "CPU"
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Turn the decorated function into the op `npu_compat::name`, with its annotations as schema."""

    def register(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        schema = torch.library.infer_schema(function, mutates_args=())
        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, function, key)
        torch.library.register_fake(f"npu_compat::{name}", fake, lib=_library)
        return cast("Callable[_Arguments, _Result]", getattr(torch.ops.npu_compat, name).default)

    return register


def differentiate(
    op: Any, backward: Callable[..., Any], setup: Callable[..., None] | None = None
) -> None:
    """Give a `library_op` its derivative. `setup(ctx, inputs, output)` saves what that needs."""
    torch.library.register_autograd(op, backward, setup_context=setup, lib=_library)
