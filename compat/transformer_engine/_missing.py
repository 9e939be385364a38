"""Stand-ins for the names that we lack. They can be imported and subclassed, but not used."""

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import torch


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"compat does not offer Transformer Engine's {what}")


@cache
def _stand_in(name: str, base: type) -> type:
    def new(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(name)

    return type(name, (base,), {"__new__": new, "_is_stand_in": True})


def missing_names(module: str, names: str, base: type = torch.nn.Module) -> Callable[[str], type]:
    """A module's `__getattr__`, which has a stand-in for each word of `names`."""
    known = names.split()

    def get(name: str) -> type:
        if name not in known:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _stand_in(name, base)

    return get
