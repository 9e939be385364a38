"""A sparse tensor's checked sites, which one layer hands to the next."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

_Part = TypeVar("_Part")


@dataclass(eq=False)
class Sites:
    """Contiguous int32 `[rows, 1 + axes]` indices that lie in their grid, and that no user holds.

    They are `ordered` if known to be sorted and distinct, as a strided layer's outputs are.
    """

    indices: Tensor
    shape: tuple[int, ...]
    batch_size: int
    ordered: bool = False
    # In a compiled program, the tensor by which its ops find what they have learned of the sites.
    ticket: Tensor | None = None
    _parts: dict[Hashable, Any] = field(init=False, default_factory=dict, repr=False)

    @property
    def limits(self) -> list[int]:
        """The bound on each column of `indices`: the batch size, and then the grid's shape."""
        return [self.batch_size, *self.shape]

    def kept(self, name: Hashable, build: Callable[["Sites"], _Part]) -> _Part:
        """Return what `build` makes of these sites, such as their sorted keys, built only once."""
        # Autograd cannot save what was made in inference mode.
        key = name, torch.is_inference_mode_enabled()
        if key not in self._parts:
            self._parts[key] = build(self)
        part: _Part = self._parts[key]
        return part
