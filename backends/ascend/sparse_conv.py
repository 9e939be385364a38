"""The vendor's calls ignore `bias`, `groups` and `dilation`, and take three axes alone."""

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from compat.backends import _tf32
from compat.backends._devices import product_of
from compat.backends._layout import (
    added,
    guarded,
    joined,
    padded_to,
    pieces,
    trimmed_to,
)
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import mx_driving, on_its_device, unfit
from compat.backends.geometry import Geometry, first_rows, over_first_rows, reaches_any_output

_MOST_SIDE, _MOST_CHANNELS, _MOST_CELLS = 3, 1024, 2**30
_DENSE_GRID = 400_000_000  # Up to this, the vendor finds neighbours in one dense grid.


@dataclass(eq=False)
class _Tables:
    geometry: Geometry
    neighbours: Tensor | None = None
    pairs: SimpleNamespace | None = None

    def __post_init__(self) -> None:
        self.geometry = weakref.proxy(self.geometry)

    @cached_property
    def indices(self) -> Tensor:
        given = self.geometry.in_indices
        missing = 4 - given.shape[1]
        if not missing:
            return given
        return torch.cat([given[:, :1], given.new_zeros(len(given), missing), given[:, 1:]], 1)

    @cached_property
    def repeats(self) -> tuple[Tensor, Tensor] | None:
        return first_rows(self.geometry)

    @cached_property
    def has_outputs(self) -> bool:
        return reaches_any_output(self.geometry)


def _in_3d(values: Sequence[int], filler: int = 1) -> list[int]:
    return [filler] * (3 - len(values)) + list(values)


def _declines(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Iterator[str]:
    window, rows = geometry.window, len(geometry.in_indices)
    reasons = list(unfit(features, weight))
    if geometry.kind == "transposed":
        reasons.append("mx_driving has no transposed convolution")
    if len(window.size) > 3:
        reasons.append("it takes at most three axes")
    if any(step > 1 and side > 1 for step, side in zip(window.dilation, window.size, strict=True)):
        reasons.append("mx_driving ignores dilation")
    if max(window.size) > _MOST_SIDE:
        reasons.append(f"a side of the kernel is over {_MOST_SIDE}")
    if inverse and product_of(features.device) not in ("A2", "A3"):
        reasons.append("the inverse kernel needs a 910B or 910C")
    if not _is_pointwise(geometry) and (_grid_overflows(geometry) or rows * 27 >= 2**31):
        reasons.append("the batch's grid or table is too large for the vendor's 32-bit keys")
    if (
        not reasons
        and geometry.kind == "strided"
        and not geometry.tables("ascend", _Tables).has_outputs
    ):
        reasons.append("the output has no rows")
    yield from reasons


def _is_pointwise(geometry: Geometry) -> bool:
    return geometry.kind == "submanifold" and geometry.window.volume == 1


def _grid_overflows(geometry: Geometry) -> bool:
    if geometry.kind != "submanifold":
        return geometry.batch_size * math.prod(geometry.out_shape) > _MOST_CELLS
    spanned = [size + 2 for size in _in_3d(geometry.in_shape)]
    if math.prod(spanned) <= _DENSE_GRID:
        return geometry.batch_size * math.prod(spanned) >= 2**31
    columns = geometry.batch_size * spanned[0] * spanned[1]
    return columns > _MOST_CELLS or len(geometry.in_indices) * spanned[2] >= 2**31


def _uses_hf32(features: Tensor, weight: Tensor, bias: Any, geometry: Geometry, _: bool) -> bool:
    # Only the submanifold kernel is handed the switch. The rest of the products are torch's.
    in_the_kernel = geometry.kind == "submanifold" and not _is_pointwise(geometry)
    return _tf32.in_matmuls(features) or (in_the_kernel and _tf32.in_convolutions(features))


@backend.kernel(
    "sparse_conv",
    declines=_declines,
    needs=mx_driving,
    limits="up to 3 axes and kernel sides of 3; no dilation, transposed layer or empty tensor; "
    "2^30 output cells in a batch; inverse layers on a 910 only",
    uses_tf32=_uses_hf32,
)
@on_its_device
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    if _is_pointwise(geometry):  # It needs no table.
        return torch.nn.functional.linear(features, weight.flatten(1), bias)
    dtype = features.dtype
    served = dtype if dtype == torch.float16 and not inverse else torch.float32
    taps = weight.reshape(len(weight), *_in_3d(geometry.window.size), -1).permute(1, 2, 3, 4, 0)
    run = _inverse if inverse else _submanifold if geometry.kind == "submanifold" else _strided
    output = run(features.to(served), taps.to(served), geometry.tables("ascend", _Tables))
    return (output if bias is None else output + bias).to(dtype)


def _calls() -> Any:
    return mx_driving["ops.sparse_functional"]


def _submanifold(features: Tensor, taps: Tensor, tables: _Tables) -> Tensor:
    if taps.shape[:3] != (3, 3, 3):  # The vendor is wrong for a kernel that is no cube.
        margins = [(3 - side) // 2 for side in reversed(taps.shape[:3]) for _ in range(2)]
        taps = torch.nn.functional.pad(taps, (0, 0, 0, 0, *margins))
    # Of rows that share a site the vendor reads any one, so it gets only the first.
    repeats = tables.repeats
    indices = tables.indices if repeats is None else tables.indices.index_select(0, repeats[0])
    convolve = partial(_cube, indices=indices, taps=taps, tables=tables)
    return over_first_rows(convolve, features, taps[1, 1, 1], repeats)


def _cube(features: Tensor, indices: Tensor, taps: Tensor, tables: _Tables) -> Tensor:
    geometry = tables.geometry
    sizes = _in_3d(geometry.in_shape), taps.shape[4], geometry.batch_size
    window = [3, 3, 3], [1, 1, 1], [1, 1, 1], [1, 1, 1]
    output, _, tables.neighbours = _calls().indice_subm_conv(
        features.contiguous(),
        indices,
        taps.contiguous(),
        tables.neighbours,
        *sizes,
        *window,
        1,
        None,
    )
    return guarded(output)


def _strided(features: Tensor, taps: Tensor, tables: _Tables) -> Tensor:
    channels = taps.shape[4]
    if torch.is_grad_enabled() and (features.requires_grad or taps.requires_grad):
        # Other counts would pass here, and raise in backward.
        features, taps = padded_to(16, features), padded_to(16, padded_to(16, taps, 3))
    parts = pieces(padded_to(8, taps), _MOST_CHANNELS, 4)
    return trimmed_to(channels, joined([_resample(features, part, tables) for part in parts], 1))


def _resample(features: Tensor, taps: Tensor, tables: _Tables) -> Tensor:
    geometry, window = tables.geometry, tables.geometry.window
    output, sites, offsets, order, cells = _calls().indice_conv(
        features.contiguous(),
        tables.indices,
        taps.contiguous(),
        _in_3d(geometry.out_shape),
        taps.shape[4],
        geometry.batch_size,
        _in_3d(window.size),
        _in_3d(window.stride),
        _in_3d(window.padding, 0),
        [1, 1, 1],
        1,
        None,
    )
    tables.pairs = SimpleNamespace(
        origin_indices=tables.indices,
        unique_indices_offset=offsets,
        sorted_idx_to_former_indices=order,
        outidx_pair=cells,
    )
    if missing := 3 - len(window.size):
        sites = torch.cat([sites[:, :1], sites[:, 1 + missing :]], 1)
    geometry.out_indices = sites.contiguous()
    return guarded(output)


def _inverse(features: Tensor, taps: Tensor, tables: _Tables) -> Tensor:
    size, channels = list(taps.shape[:3]), taps.shape[4]
    if tables.pairs is None:  # Another backend ran the layer that this one inverts.
        _resample(features.new_zeros(len(tables.indices), 8), taps.new_zeros(*size, 8, 8), tables)
    features, taps = padded_to(8, features), padded_to(8, padded_to(8, taps, 3))
    outputs = []
    # The vendor's backward turns its saved weight in place, so each backward gets a fresh alias.
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
        parts = pieces(features, _MOST_CHANNELS, 1), pieces(taps, _MOST_CHANNELS, 3)
        for rows, part in zip(*parts, strict=True):
            arguments = rows.contiguous(), part.contiguous(), *part.shape[3:], size, tables.pairs
            outputs.append(guarded(_calls().indice_inverse_conv(*arguments)))
    return trimmed_to(channels, added(outputs))
