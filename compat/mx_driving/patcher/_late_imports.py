"""Gives a function the names of modules that cannot be imported until it is called."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from types import FunctionType
from typing import Any

from compat.mx_driving.patcher._lookup import import_if_present, resolve
from compat.mx_driving.patcher.patcher_logger import patcher_logger


def with_imports(
    *import_specs: str | tuple[str, ...],
    apply_decorators: Sequence[tuple[str, dict[str, Any]]] | None = None,
) -> Callable[[Any], Any]:
    """Return a decorator that makes imports on a function's first call, as globals of its own.

    Args:
        *import_specs: Each is a module, which is bound to its last name, or a tuple of a module and
            names in it, or "@" and the expression of a decorator, which may use those names.
        apply_decorators: The dotted paths of further decorators, each with its keywords.
    """

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))

        @cache
        def bound() -> Any:
            scope = function.__globals__ | _imported(import_specs)
            copy: Any = FunctionType(
                function.__code__, scope, None, function.__defaults__, function.__closure__
            )
            copy.__kwdefaults__ = function.__kwdefaults__
            for spec in import_specs:
                if isinstance(spec, str) and spec.startswith("@"):
                    copy = eval(spec[1:], scope)(copy)
            for path, keywords in apply_decorators or ():
                if (decorator := resolve(path)) is None:
                    raise ImportError(f"with_imports finds no decorator {path}")
                copy = (decorator(**keywords) if keywords else decorator)(copy)
            return copy

        return wraps(function)(lambda *args, **kwargs: bound()(*args, **kwargs))

    return decorate


def _imported(specs: Sequence[str | tuple[str, ...]]) -> dict[str, Any]:
    """Return the names that can be imported. The function may not need the others on this path."""
    scope: dict[str, Any] = {}
    for path, *names in ((spec,) if isinstance(spec, str) else spec for spec in specs):
        if path.startswith("@"):
            continue
        if (module := import_if_present(path)) is None:
            patcher_logger.warning("mx_driving.patcher: with_imports cannot import %s", path)
        elif names:
            scope |= {name: getattr(module, name) for name in names if hasattr(module, name)}
        else:
            scope[path.rpartition(".")[2]] = module
    return scope
