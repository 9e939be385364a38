"""Keywords that mmcv has renamed and still takes, because old configs use them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def renamed_keywords(**new_names: str) -> Callable[[_Function], _Function]:
    """Return a decorator that accepts each old keyword, with a warning, as `old="new"` says."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            for old, new in new_names.items():
                if old in kwargs:
                    if new in kwargs:
                        raise TypeError(f"{old!r} is the old name of {new!r}; pass only {new!r}")
                    if not torch.compiler.is_compiling():
                        warnings.warn(f"{old!r} is now {new!r}", DeprecationWarning, stacklevel=2)
                    kwargs[new] = kwargs.pop(old)
            return function(*args, **kwargs)

        return cast("_Function", call)

    return decorate
