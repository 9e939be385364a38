from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from torch import nn

__all__ = ["Sequential"]


class Sequential(nn.Sequential):
    """Runs ops, or any other modules, one after another."""

    def __init__(self, *args: Any) -> None:
        """Take modules, or one dict of named modules."""
        if len(args) == 1 and isinstance(args[0], dict):
            args = (OrderedDict(args[0]),)
        super().__init__(*args)

    def __add__(self, modules: Iterable[nn.Module]) -> "Sequential":
        """Return a new sequence of these modules, followed by those."""
        return Sequential(*self, *modules)

    def __iadd__(self, modules: Iterable[nn.Module]) -> "Sequential":
        """Append the modules of any iterable."""
        self.extend(list(modules))
        return self
