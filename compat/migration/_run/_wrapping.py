"""Puts wrappers in place of torch's functions, so that pickle and the compilers still know them."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from compat._base.torch_private import let_torchscript_see_through

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
# It returns a call's new positional arguments, and edits the keywords in place.
Change = Callable[[Args, Kwargs], Args]

# What each function that is in place has replaced.
originals: dict[Function, Function] = {}


def wrap(owner: Any, names: str, make_wrapper: Callable[[Function], Function]) -> None:
    """Replace each named function of a module or class by what `make_wrapper` makes of it."""
    for name in names.split():
        original = getattr(owner, name)
        wrapper: Any = update_wrapper(make_wrapper(original), original)
        is_class = isinstance(owner, type)  # pickle looks a function up by these two names.
        wrapper.__module__ = owner.__module__ if is_class else owner.__name__
        wrapper.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
        replace(owner, name, wrapper)


def change_arguments(owner: Any, names: str, change: Change) -> None:
    """Have `change` edit the arguments of each call of the named functions."""

    def make_wrapper(original: Function) -> Function:
        def redirected(*args: Any, **kwargs: Any) -> Any:
            args = change(args, kwargs)
            return original(*args, **kwargs)

        return redirected

    wrap(owner, names, make_wrapper)


def replace(owner: Any, name: str, function: Function) -> None:
    """Put `function` in place of one of torch's, which TorchScript goes on compiling."""
    originals[function] = getattr(owner, name)
    let_torchscript_see_through(function, originals[function])
    setattr(owner, name, function)
