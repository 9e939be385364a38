"""The containers behind the `SparseSequential` of spconv, mmcv and mx_driving, and its tables."""

import operator
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeVar

from torch import nn

_Branches = TypeVar("_Branches", bound="Branches")


class ModuleSequence(nn.Module):
    """An ordered list of modules, to which a subclass adds `forward`.

    Args:
        *args: The modules in order, or one `OrderedDict` of them by name.
        **kwargs: Further modules by name, which come after those.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_mapping = len(args) == 1 and isinstance(args[0], OrderedDict)
        entries = args[0].items() if is_mapping else enumerate(args)
        for key, module in entries:
            self.add_module(str(key), module)
        for name, module in kwargs.items():
            if name in self._modules:
                raise ValueError(f"there is already a module named {name!r}")
            self.add_module(name, module)

    def __len__(self) -> int:
        """Return the number of modules."""
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the modules in the order in which they run."""
        return iter(self._modules.values())

    def __getitem__(self, idx: int) -> Any:
        """Return the module at place `idx`, which may be negative but not a slice."""
        if not -len(self) <= operator.index(idx) < len(self):
            raise IndexError(f"index {idx} is out of range for {len(self)} modules")
        return list(self._modules.values())[idx]

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Append a module.

        Args:
            module: The module to run last.
            name: Its name, by default its place in the list. A module that already has a given name
                is replaced where it stands.

        Raises:
            KeyError: If no name is given and the default one is taken.
        """
        if name is None:
            name = str(len(self))
            if name in self._modules:
                raise KeyError(f"there is already a module named {name!r}")
        self.add_module(name, module)


class KeepsSpatialSize:
    """The base of the layers whose output has their input's grid."""

    def input_spatial_size(self, out_size: Any) -> Any:
        """Return the input size that gives the output size `out_size`, which is the same."""
        return out_size


class Branches(nn.Module):
    """A container that gives one input to each of its modules, and lists their outputs."""

    def add(self: _Branches, module: nn.Module) -> _Branches:
        """Append `module` as another branch, and return this container so that calls chain."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        """Return a list of each branch's output for `input`, in the order of adding.

        Every branch gets `input` whole, even a plain torch module.
        """
        # Not children(), which skips a module that was added twice.
        return [module(input) for module in self._modules.values() if module is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        """Return what the first branch's own `input_spatial_size` gives for `out_size`."""
        first: Any = self._modules["0"]
        return first.input_spatial_size(out_size)
