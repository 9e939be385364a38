"""Cuts a sparse layer's call down to a slab of its grid, for the self-check to repeat.

A slab runs through every sample.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from compat._base.structure import Structure
from compat.backends._shared.sparse.site_keys import site_keys
from compat.backends.geometry import Geometry
from compat.dispatch._checking import host, parts
from compat.dispatch._checking.parts import Whole


class _Slab(Whole):
    """The outputs whose coordinate on one axis lies in `span`, and the inputs that reach them."""

    def __init__(self, geometry: Geometry, inverse: bool, axis: int, span: tuple[int, int]) -> None:
        self._inverse, self._axis, self._span = inverse, axis, span
        reach = span if inverse else _inputs_that_reach(geometry, axis, *span)
        self._rows = _rows_within(geometry.in_indices, axis, reach)
        self._geometry = replace(geometry, in_indices=geometry.in_indices[self._rows])
        self._geometry = self._geometry._finding_sites_with(host.run_trusted)
        if inverse:
            self._rows = _rows_among(geometry, self._geometry.out_indices)
        self.rows = len(self._rows)

    def of_input(self, place: int, tensor: Tensor) -> Tensor:
        return tensor.index_select(0, self._rows.to(tensor.device)) if place == 0 else tensor

    def of_structure(self, structure: Structure) -> Geometry:
        return self._geometry

    def of_outputs(self, result: Any, args: Sequence[Any], is_whole: bool) -> dict[str, Tensor]:
        geometry = next(arg for arg in args if isinstance(arg, Geometry))
        sites = _sites_of_output(geometry, self._inverse)
        rows = _rows_within(sites, self._axis, self._span)
        if len(result) != len(sites):
            raise ValueError(f"it gives {len(result)} rows for {len(sites)} sites")
        chosen = result.index_select(0, rows.to(result.device))
        return {"output 0": chosen, "the output's sites": sites[rows]}


def convolution_slab(
    features: Tensor, weight: Tensor, geometry: Geometry, inverse: bool, result: Tensor, seed: int
) -> Whole:
    """Choose the part of a convolution's call that the host repeats."""
    products = min(len(features), len(result)) * weight.numel()
    return _choose(features, geometry, inverse, result, products, seed)


def pool_slab(features: Tensor, geometry: Geometry, result: Tensor, seed: int) -> Whole:
    """Choose the part of a pool's call that the host repeats."""
    return _choose(features, geometry, False, result, 0, seed)


def _choose(
    features: Tensor, geometry: Geometry, inverse: bool, result: Tensor, products: int, seed: int
) -> Whole:
    values = features.numel() + result.numel() + len(features) * geometry.window.volume
    budgets = max(values / parts.VALUES, products / parts.PRODUCTS)
    if budgets <= 1:
        return Whole(budgets)
    sites = _sites_of_output(geometry, inverse)
    axis = int(torch.argmax((sites.amax(0) - sites.amin(0))[1:]))
    coordinates, count = sites[:, 1 + axis].sort().values, max(int(len(sites) / budgets), 1)
    generator = torch.Generator().manual_seed(seed)
    start = int(torch.randint(len(sites) - count + 1, (), generator=generator))
    span = int(coordinates[start]), int(coordinates[start + count - 1])
    slab = _Slab(geometry.to("cpu")._unsolved(host.run_trusted), inverse, axis, span)
    slab.budgets = budgets * slab.rows / len(features)
    return slab


def _sites_of_output(geometry: Geometry, inverse: bool) -> Tensor:
    return (geometry.in_indices if inverse else geometry.out_indices).cpu()


def _inputs_that_reach(geometry: Geometry, axis: int, low: int, high: int) -> tuple[int, int]:
    window = geometry.window
    stride, padding = window.stride[axis], window.padding[axis]
    extent = (window.size[axis] - 1) * window.dilation[axis]
    if geometry.kind == "transposed":
        return (low + padding - extent) // stride, (high + padding) // stride
    return low * stride - padding, high * stride - padding + extent


def _rows_within(sites: Tensor, axis: int, span: tuple[int, int]) -> Tensor:
    coordinates = sites[:, 1 + axis].long()
    return torch.nonzero((coordinates >= span[0]) & (coordinates <= span[1]))[:, 0]


def _rows_among(geometry: Geometry, some_outputs: Tensor) -> Tensor:
    """Return where these of a geometry's output sites lie among all of them."""
    every = geometry.out_indices
    limits = geometry.batch_size, *geometry.out_shape
    keys = site_keys(torch.cat([every, some_outputs]).unbind(1), limits)
    return torch.searchsorted(keys[: len(every)], keys[len(every) :])
