"""Ways to choose a matrix's scale from its own values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from compat._ops.fp8.quantize import Quantized, amax, quantize, quantize_blocks
from compat.backends._shared.fp8.formats import FP8_FORMATS


class Scaling(ABC):
    """A way to choose a matrix's scale, and to quantise it to `format`."""

    format: torch.dtype

    @abstractmethod
    def quantize(self, matrix: Tensor) -> Quantized:
        """Quantise `matrix` for a product that sums along its rows."""

    def both_ways(
        self, matrix: Tensor, plain: bool, transposed: bool
    ) -> tuple[Quantized | None, Quantized | None]:
        """Quantise `matrix` and its transpose. One that is not asked for may be `None`."""
        first = self.quantize(matrix)
        return first, first._replace(data=first.data.T) if transposed else None

    def frozen(self) -> "Scaling":
        """Return a scaling that gives later what this one gives now, and records nothing."""
        return self


@dataclass(frozen=True)
class CurrentScaling(Scaling):
    """Scales a matrix by its own amax, with the scale rounded down if `power_of_two`."""

    format: torch.dtype
    power_of_two: bool = False

    def quantize(self, matrix: Tensor) -> Quantized:
        return FixedScaling(self.format, self.scale_for(amax(matrix))).quantize(matrix)

    def scale_for(self, largest: Tensor) -> Tensor:
        """Return the scale of a matrix whose amax is `largest`, or of each of several."""
        scale = fitted_scale(largest, torch.ones_like(largest), self.format)
        if self.power_of_two:
            scale = (scale.view(torch.int32) & 0x7F800000).view(torch.float32)
        return scale


@dataclass(frozen=True)
class FixedScaling(Scaling):
    """Scales every matrix by one given float32 `scale`."""

    format: torch.dtype
    scale: Tensor

    def quantize(self, matrix: Tensor) -> Quantized:
        scale = self.scale.to(matrix.device)
        return Quantized(quantize(matrix, scale, self.format)[0], scale, self.format)


@dataclass(frozen=True)
class BlockScaling(Scaling):
    """Scales each block of 32 values along a row by its own power of two, as MXFP8 does."""

    format: torch.dtype
    round_up: bool

    def quantize(self, matrix: Tensor) -> Quantized:
        return Quantized(*quantize_blocks(matrix, self.format, self.round_up), self.format)

    def both_ways(
        self, matrix: Tensor, plain: bool, transposed: bool
    ) -> tuple[Quantized | None, Quantized | None]:
        return (
            self.quantize(matrix) if plain else None,
            self.quantize(matrix.T) if transposed else None,
        )


def fitted_scale(largest: Tensor, fallback: Tensor, fp8: torch.dtype, margin: float = 0) -> Tensor:
    """Return the scale that takes `largest` to the format's limit, divided by `2**margin`.

    Where `largest` is 0 or not finite, it is `fallback`.
    """
    # A number over a tensor would be multiplied by a rounded reciprocal.
    scale = torch.full_like(largest, FP8_FORMATS[fp8].largest) / largest
    scale = (scale / 2**margin if margin else scale).clamp(max=torch.finfo(torch.float32).max)
    return torch.where((largest > 0) & largest.isfinite(), scale, fallback)
