"""The trusted side of a check: our C++ on the host, or else plain torch there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends.geometry import Geometry
from compat.dispatch._checking.parts import Whole
from compat.dispatch._registry import PORTABLE, REFERENCE, backends


def run_trusted(op: str, *args: Any) -> Any:
    for backend in (backends()["cpu"], backends()[PORTABLE]):
        kernel = backend.kernels.get(op)
        if kernel and backend.available and not (kernel.declines and list(kernel.declines(*args))):
            return kernel.run(*args)
    return backends()[REFERENCE].kernels[op].run(*args)


def geometry_on_host(geometry: Geometry) -> Geometry:
    """A copy that finds its own output sites."""
    find = None if geometry.find_out_indices is None else _output_sites
    copy = replace(geometry, in_indices=geometry.in_indices.cpu(), find_out_indices=find)
    if find is None and geometry.kind != "submanifold":  # It was loaded from a pickle.
        copy.out_indices = geometry.out_indices.cpu()
    return copy


def with_some_inputs(geometry: Geometry, rows: Tensor) -> Geometry:
    """A geometry on the host, cut to these of its input rows."""
    find = None if geometry.kind == "submanifold" else _output_sites
    return replace(geometry, in_indices=geometry.in_indices[rows], find_out_indices=find)


def _output_sites(geometry: Geometry) -> Tensor:
    sites: Tensor = run_trusted("sparse_output_sites", geometry.in_indices, geometry)
    return sites


def arguments_on_host(args: Sequence[Any], part: Whole) -> tuple[Any, ...]:
    """The part's arguments, with 16-bit numbers in float32."""

    def copy(place: int, arg: Any) -> Any:
        if isinstance(arg, Geometry):
            return part.of_geometry(geometry_on_host(arg))
        if not isinstance(arg, Tensor):
            return arg
        values = part.of_input(place, arg.detach()).to(torch.device("cpu"), copy=True)
        if values.is_floating_point():
            values = widen(values).requires_grad_(arg.requires_grad)
        return values

    return tuple(copy(place, arg) for place, arg in enumerate(args))
