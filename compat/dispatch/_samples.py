"""Sample inputs, by which every kernel of an op is compared with the reference."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor


class Draw:
    """Seeded inputs for one sample, drawn on the CPU without touching the user's random state.

    With `widen`, values are rounded to their dtype but held in float64, for the reference run.
    """

    def __init__(
        self,
        dtype: torch.dtype,
        device: torch.device | str = "cpu",
        *,
        seed: int = 0,
        widen: bool = False,
    ) -> None:
        self.dtype = dtype
        self.device = torch.device(device)
        self._widen = widen
        self._generator = torch.Generator().manual_seed(seed)

    def floats(self, values: Tensor, dtype: torch.dtype | None = None, grad: bool = True) -> Tensor:
        """Return `values` in the sample's dtype or in `dtype`. With `grad`, it takes a gradient."""
        rounded = values.to(dtype or self.dtype)
        held = rounded.double() if self._widen else rounded
        return held.to(self.device).detach().requires_grad_(grad)

    def raw_normal(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        """Return normal values on the CPU, to be shaped before they go through `floats`."""
        return torch.randn(shape, generator=self._generator, dtype=dtype, device="cpu")

    def normal(self, *shape: int) -> Tensor:
        """Return normal values in the sample's dtype, whose gradient is compared."""
        return self.floats(self.raw_normal(*shape))

    def integers(self, high: int, *shape: int) -> Tensor:
        """Return int64 values from 0 to `high - 1`."""
        return torch.randint(high, shape, generator=self._generator, device="cpu").to(self.device)


# A sample's name, and the function that makes the op's arguments.
Samples = Mapping[str, Callable[[Draw], tuple[Any, ...]]]
