"""Ways to choose a matrix's scale from its own values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from compat._ops.fp8.cast import Cast, cast_if_fused
from compat._ops.fp8.quantize import Quantized, amax, quantize, quantize_blocks
from compat._ops.fp8.tile_quantize import quantize_tiles
from compat.backends._shared.fp8.formats import own_scale

# A quantised matrix and its transpose. One that was not asked for may be `None`.
BothWays = tuple[Quantized | None, Quantized | None]


class Scaling(ABC):
    """A way to choose a matrix's scale, and to quantise it to `format`."""

    format: torch.dtype

    @abstractmethod
    def quantize(self, matrix: Tensor) -> Quantized:
        """Quantise `matrix` for a product that sums along its rows."""

    def both_ways(self, matrix: Tensor, plain: bool, transposed: bool) -> BothWays:
        """Quantise `matrix` and its transpose, each from the values themselves."""
        return (
            self.quantize(matrix) if plain else None,
            self.quantize(matrix.T) if transposed else None,
        )

    def frozen(self) -> "Scaling":
        """Return a scaling that gives later what this one gives now, and records nothing."""
        return self

    def sit_out(self, device: torch.device) -> None:
        """Note a pass on `device` in which the matrix was not quantised anew."""
        return


class WholeScaling(Scaling):
    """A scaling with one scale for a whole matrix, whose transpose so has the same bytes."""

    @abstractmethod
    def _fused(self, matrix: Tensor, transposed: bool) -> Cast | None:
        """Return what `cast_if_fused` gives at this scale."""

    def both_ways(self, matrix: Tensor, plain: bool, transposed: bool) -> BothWays:
        if fused := self._fused(matrix, transposed):
            return fused.plain, fused.transposed
        first = self.quantize(matrix)
        return first, first._replace(data=first.data.T) if transposed else None


@dataclass(frozen=True)
class CurrentScaling(WholeScaling):
    """Scales a matrix by its own amax, with the scale rounded down if `power_of_two`."""

    format: torch.dtype
    power_of_two: bool = False

    def quantize(self, matrix: Tensor) -> Quantized:
        return FixedScaling(self.format, self.scale_for(amax(matrix))).quantize(matrix)

    def scale_for(self, largest: Tensor) -> Tensor:
        """Return the scale of a matrix whose amax is `largest`, or of each of several."""
        return own_scale(largest, self.format, self.power_of_two)

    def _fused(self, matrix: Tensor, transposed: bool) -> Cast | None:
        return cast_if_fused(matrix, None, self.format, self.power_of_two, transposed)


@dataclass(frozen=True)
class FixedScaling(WholeScaling):
    """Scales every matrix by one given float32 `scale`."""

    format: torch.dtype
    scale: Tensor

    def quantize(self, matrix: Tensor) -> Quantized:
        scale = self.scale.to(matrix.device)
        return Quantized(quantize(matrix, scale, self.format)[0], scale, self.format)

    def _fused(self, matrix: Tensor, transposed: bool) -> Cast | None:
        return cast_if_fused(matrix, self.scale.to(matrix.device), self.format, False, transposed)


@dataclass(frozen=True)
class BlockScaling(Scaling):
    """Scales each block of 32 values along a row by its own power of two, as MXFP8 does."""

    format: torch.dtype
    round_up: bool

    def quantize(self, matrix: Tensor) -> Quantized:
        return Quantized(*quantize_blocks(matrix, self.format, self.round_up), self.format)


@dataclass(frozen=True)
class TileScaling(Scaling):
    """Scales each tile of 128 values along a row, and if `square` of 128 rows, by its own amax."""

    format: torch.dtype
    square: bool
    power_of_two: bool
    least_amax: float

    def quantize(self, matrix: Tensor) -> Quantized:
        rule = self.format, self.square, self.power_of_two, self.least_amax
        return Quantized(*quantize_tiles(matrix, *rule), self.format)
