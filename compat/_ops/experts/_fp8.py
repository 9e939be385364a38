"""Rounds all experts' matrices to FP8 at once, each with its own scales.

The rounded values come back in the layer's dtype, so the plain grouped products multiply them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from compat._ops import fp8
from compat._ops._joining import join
from compat._ops.experts.padding import resize_groups, rounded_up
from compat._ops.fp8.delayed import record_together
from compat._ops.fp8.kept import stamp_of
from compat._ops.fp8.quantize import quantize
from compat._ops.fp8.scaling import FixedScaling
from compat.backends._shared.experts.groups import Groups

_PER_TENSOR = (fp8.CurrentScaling, fp8.DelayedScaling, FixedScaling)
_WHOLE_BLOCKS = 128  # Every recipe's blocks divide this many rows.


class Rounded(NamedTuple):
    """A matrix as a product that sums along its rows sees it, and as one down its columns does."""

    along_rows: Tensor
    down_columns: Tensor


@dataclass(eq=False)
class KeptExperts(fp8.KeptWeight):
    """The experts' `rounded` weights, which are kept from one microbatch to the next."""

    rounded: Rounded | None = None

    def get(
        self, weights: Sequence[Tensor], scalings: Sequence[fp8.Scaling], dtype: torch.dtype
    ) -> Rounded:
        """Return what `round_weights` gives, or what it gave if nothing has changed since."""
        stamp = dtype, stamp_of(scalings[0].frozen(), weights)
        if self.rounded is None or stamp != self.stamp:
            with torch.inference_mode(False), torch.no_grad():  # Autograd may save them later.
                self.rounded, self.stamp = round_weights(weights, scalings, dtype), stamp
        else:
            for scaling in scalings:
                scaling.sit_out(weights[0].device)
        return self.rounded


def round_rows(
    x: Tensor, groups: Groups, scalings: Sequence[fp8.Scaling], dtype: torch.dtype
) -> Rounded:
    """Round `x`, `[rows, features]`, with each group of rows under its own scaling."""
    if not isinstance(scalings[0], _PER_TENSOR):
        return _by_blocks(x, groups.sizes, scalings[0], dtype)
    scales = _scales(scalings, _group_amaxes(x, groups))
    row_scales = scales.index_select(0, groups.owners(x.device))
    values = _through_fp8(x, row_scales[:, None], scalings[0].format).to(dtype)
    return Rounded(values, values)


def round_weights(
    weights: Sequence[Tensor], scalings: Sequence[fp8.Scaling], dtype: torch.dtype
) -> Rounded:
    """Round each weight under its own scaling. The results are `[experts, out, in]`."""
    rows, shape = join(weights), (len(weights), *weights[0].shape)
    if not isinstance(scalings[0], _PER_TENSOR):
        rounded = _by_blocks(rows, [shape[1]] * shape[0], scalings[0], dtype)
        return Rounded(*(each.contiguous().view(shape) for each in rounded))
    flat = rows.view(len(weights), weights[0].numel())
    scales = _scales(scalings, _amaxes(flat))
    values = _through_fp8(rows.view(shape), scales[:, None, None], scalings[0].format).to(dtype)
    return Rounded(values, values)


def calibrate(
    x: Tensor,
    groups: Groups,
    weights: Sequence[Tensor],
    of_inputs: Sequence[fp8.Scaling],
    of_weights: Sequence[fp8.Scaling],
) -> None:
    """Record the amaxes of each expert's input and weight, and round nothing."""
    _scales(of_inputs, _group_amaxes(x, groups))
    _scales(of_weights, _amaxes(join(weights).view(len(weights), weights[0].numel())))


def _group_amaxes(x: Tensor, groups: Groups) -> Tensor:
    """Return the largest magnitude in each group of rows as float32 `[experts]`, or 0 in none."""
    experts = torch.arange(len(groups.sizes), dtype=torch.int32, device=x.device)
    # An NPU would run `scatter_reduce` on the host.
    return _amaxes(torch.where(groups.owners(x.device) == experts[:, None], _amaxes(x), 0))


def _amaxes(matrix: Tensor) -> Tensor:
    if not matrix.shape[1]:
        return matrix.new_zeros(len(matrix), dtype=torch.float32)
    return matrix.abs().amax(1).float()


def _scales(scalings: Sequence[fp8.Scaling], largest: Tensor) -> Tensor:
    """Return each expert's scale, and record the amaxes where a history asks for them."""
    if isinstance(scalings[0], fp8.CurrentScaling):
        return scalings[0].scale_for(largest)
    if delayed := [each for each in scalings if isinstance(each, fp8.DelayedScaling)]:
        record_together(delayed, largest)
    fixed = [each for each in (s.frozen() for s in scalings) if isinstance(each, FixedScaling)]
    return join([each.scale[None] for each in fixed]).to(largest.device)


def _through_fp8(x: Tensor, scale: Tensor, fp8_format: torch.dtype) -> Tensor:
    if not x.numel():
        return x
    one = scale.new_ones(())
    data, _ = quantize((x * scale).flatten(0, -2), one, fp8_format)
    return fp8.dequantize(fp8.Quantized(data, one, fp8_format)).view(x.shape) / scale


def _by_blocks(
    x: Tensor, sizes: Sequence[int], scaling: fp8.Scaling, dtype: torch.dtype
) -> Rounded:
    """Round by blocks. Padding keeps any block from holding the rows of two experts."""
    if not x.numel():
        return Rounded(x.to(dtype), x.to(dtype))
    padded = rounded_up(sizes, _WHOLE_BLOCKS)
    plain, transposed = scaling.both_ways(resize_groups(x, sizes, padded), True, True)
    assert plain is not None
    assert transposed is not None
    both = fp8.dequantize(plain), fp8.dequantize(transposed).T
    return Rounded(*(resize_groups(each.to(dtype), padded, sizes) for each in both))
