"""The container of operations."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from torch import nn

__all__ = ["Sequential"]


class Sequential(nn.Sequential):
    """A `torch.nn.Sequential` that runs operations, or any other modules, one after another.

    Args:
        *args: The modules in order, or one dict of them by name.
    """

    def __init__(self, *args: Any) -> None:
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
