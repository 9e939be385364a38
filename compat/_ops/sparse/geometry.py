"""Builds the geometry of a submanifold, strided or transposed layer."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, SupportsIndex, SupportsInt

import torch
from torch import Tensor

from compat._base.deferred_checks import poll
from compat._base.errors import BadValueError
from compat._base.exporting import builds_a_graph
from compat._ops._checks.limits import MAX_COUNT, MAX_TAPS, check_values
from compat._ops.sparse.sites import Carried, read_sites
from compat.backends._shared.sparse.sites import Sites
from compat.backends.geometry import Geometry, Kind, Window
from compat.dispatch import Draw, Form, Op

PerAxis = SupportsIndex | Iterable[SupportsIndex]

_known_windows: dict[tuple[Any, ...], Window] = {}


def per_axis(name: str, value: Any, axes: int, least: int) -> tuple[int, ...]:
    """Return an int of at least `least` for each axis, given one for all or a sequence."""
    is_sequence = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    try:
        values = tuple(map(operator.index, value if is_sequence else [value] * axes))
    except TypeError:
        raise TypeError(f"{name} must be an int or {axes} ints, not {value!r}") from None
    if len(values) != axes:
        raise BadValueError(
            f"{name} must have one value for each of {axes} axes, not {list(values)}"
        )
    if not all(least <= number <= MAX_COUNT for number in values):
        raise ValueError(f"{name} must be from {least} to {MAX_COUNT}, not {list(values)}")
    return values


def make_window(
    axes: int, size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
) -> Window:
    """Return the checked window of a layer with this many spatial `axes`."""
    window = Window(
        per_axis("kernel_size", size, axes, 1),
        per_axis("stride", stride, axes, 1),
        per_axis("padding", padding, axes, 0),
        per_axis("dilation", dilation, axes, 1),
    )
    if window.volume > MAX_TAPS:
        raise ValueError(
            f"kernel_size {list(window.size)} has {window.volume} taps, and the limit is {MAX_TAPS}"
        )
    return window


def window_of(layer: Any) -> Window:
    """Return the window that a layer's attributes describe now, since a model may change them."""
    settings = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    if torch.compiler.is_compiling() or set(map(type, settings)) != {list}:
        return make_window(layer.ndim, *settings)
    # Checking them on every call would take as long as a small layer runs.
    key = layer.ndim, *map(tuple, settings)
    if key not in _known_windows:
        _known_windows[key] = make_window(layer.ndim, *settings)
    return _known_windows[key]


def strided_shape(shape: Sequence[int], window: Window) -> tuple[int, ...]:
    """Return the output grid of a strided layer on a grid of `shape`."""
    axes = zip(shape, window.size, window.stride, window.padding, window.dilation, strict=True)
    return tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)


def largest_input_shape(out_shape: Sequence[int], window: Window) -> tuple[int, ...]:
    """Return the largest shape that `strided_shape` takes to `out_shape`."""
    axes = zip(out_shape, window.size, window.stride, window.padding, window.dilation, strict=True)
    return tuple(n * s - 2 * p + d * (k - 1) for n, k, s, p, d in axes)


def transposed_shape(shape: Sequence[int], window: Window) -> tuple[int, ...]:
    """Return the output grid of a transposed layer by spconv's rule, which ignores dilation."""
    axes = zip(shape, window.size, window.stride, window.padding, strict=True)
    return tuple((n - 1) * s - 2 * p + k for n, k, s, p in axes)


def submanifold_geometry(
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    window: Window,
    carried: Carried | None = None,
) -> Geometry:
    """Return the geometry of a layer whose output sites are its input sites.

    The window is centred on each site, and its stride and padding are ignored. The other arguments
    are those of `read_sites`.
    """
    _check_axes(shape, window)
    where = indices, shape, batch_size, carried
    return _geometry("submanifold", _centred(window), tuple(shape), *where)


def strided_geometry(
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    window: Window,
    carried: Carried | None = None,
) -> Geometry:
    """Return the geometry of a layer with an output wherever its window covers an input."""
    _check_axes(shape, window)
    where = indices, shape, batch_size, carried
    return _geometry("strided", window, strided_shape(shape, window), *where)


def transposed_geometry(
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    window: Window,
    output_padding: PerAxis = 0,
    carried: Carried | None = None,
) -> Geometry:
    """Return the geometry of a layer that spreads each input over a window of outputs."""
    _check_axes(shape, window)
    extra = per_axis("output_padding", output_padding, len(shape), 0)
    out_shape = tuple(map(operator.add, transposed_shape(shape, window), extra))
    return _geometry("transposed", window, out_shape, indices, shape, batch_size, carried)


def geometry_of_kind(
    indices: Tensor,
    shape: Iterable[SupportsInt],
    batch_size: int,
    window: Window,
    output_padding: PerAxis,
    submanifold: bool,
    transposed: bool,
    carried: Carried | None = None,
) -> Geometry:
    """Return the geometry that two flags choose. The first wins, and without either it strides."""
    is_dynamic = isinstance(batch_size, torch.SymInt) and builds_a_graph()
    where = indices, tuple(map(int, shape)), batch_size if is_dynamic else int(batch_size), window
    if submanifold:
        return submanifold_geometry(*where, carried)
    if transposed:
        return transposed_geometry(*where, output_padding, carried)
    return strided_geometry(*where, carried)


def _check_axes(shape: Sequence[int], window: Window) -> None:
    if len(shape) != len(window.size):
        raise ValueError(
            f"a {len(window.size)}-D layer cannot take a tensor of spatial_shape {list(shape)}"
        )


def odd_window(window: Window) -> Window:
    """Return the window with one more tap at the end of each even axis, which centres it."""
    size = tuple(taps | 1 for taps in window.size)
    if size == window.size:
        return window
    return make_window(len(size), size, window.stride, window.padding, window.dilation)


def _centred(window: Window) -> Window:
    if any(size % 2 == 0 for size in window.size):
        raise ValueError(f"a submanifold kernel_size must be odd, not {list(window.size)}")
    reach = tuple(k // 2 * d for k, d in zip(window.size, window.dilation, strict=True))
    return Window(window.size, (1,) * len(reach), reach, window.dilation)


def _geometry(
    kind: Kind,
    window: Window,
    out_shape: tuple[int, ...],
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    carried: Carried | None,
) -> Geometry:
    sites, outside = read_sites(indices, shape, batch_size, carried)
    return geometry_over(sites, outside, kind, window, out_shape)


def geometry_over(
    sites: Sites, outside: Tensor | None, kind: Kind, window: Window, out_shape: tuple[int, ...]
) -> Geometry:
    """Return a geometry over what `read_sites` gave. A submanifold's window must be centred."""
    shape, batch_size = sites.shape, sites.batch_size
    check_values("the neighbour table", sites.indices.shape[0], window.volume)
    if not all(1 <= size <= MAX_COUNT for size in out_shape):
        raise ValueError(
            f"spatial_shape {list(shape)} gives the output shape {list(out_shape)} for kernel_size "
            f"{list(window.size)}, stride {list(window.stride)}, padding {list(window.padding)} "
            f"and dilation {list(window.dilation)}; each size must be from 1 to {MAX_COUNT}"
        )
    find = None if kind == "submanifold" else sparse_output_sites
    geometry = Geometry(kind, window, batch_size, shape, out_shape, sites.indices, find)
    geometry._inputs, geometry._outside = sites, outside
    return geometry


def expose_bad_sites(output: Tensor, geometry: Geometry) -> Tensor:
    """Return a layer's output, so that it cannot hide a bad site whose check did not wait.

    A submanifold layer's rows at such sites become NaN. A layer that finds new sites has waited for
    their number, so it can raise at once.
    """
    if geometry.kind != "submanifold":
        poll(output.device)
    elif geometry._outside is not None:
        return output.masked_fill(geometry._outside, torch.nan)
    return output


def sample_indices(draw: Draw, rows: int, shape: Sequence[int], batch_size: int = 2) -> Tensor:
    """Draw int32 sites `[rows, 1 + axes]` in no order, some of which may repeat."""
    return torch.stack([draw.integers(limit, rows) for limit in (batch_size, *shape)], 1).int()


def _sample(
    kind: Kind, rows: int, shape: tuple[int, ...], window: Window, draw: Draw
) -> tuple[Geometry]:
    shape_rule = strided_shape if kind == "strided" else transposed_shape
    out_shape = shape_rule(shape, window)
    return (Geometry(kind, window, 2, shape, out_shape, sample_indices(draw, rows, shape)),)


_SAMPLES = {
    "halving": partial(_sample, "strided", 300, (9, 14, 11), make_window(3, 3, 2, 1)),
    "uneven": partial(_sample, "strided", 90, (17, 12), make_window(2, (2, 3), (3, 1), 2, (1, 2))),
    "four_axes": partial(_sample, "strided", 70, (4, 5, 3, 6), make_window(4, 2, 2)),
    "transposed": partial(_sample, "transposed", 40, (5, 6, 7), make_window(3, 3, 2, 1, 2)),
    "large_grid": partial(_sample, "strided", 50, (2**20, 2**20, 999), make_window(3, 3, 2, 1)),
    "empty": partial(_sample, "strided", 0, (8,), make_window(1, 3, 2)),
}
_output_sites = Op[Tensor]("sparse_output_sites", Form("indices[rows Axes]"))


@_output_sites.define(_SAMPLES, dtypes=[torch.int32], variant=lambda geometry: geometry.kind)
def sparse_output_sites(geometry: Geometry) -> Tensor:
    """Return the sorted sites that a strided or transposed geometry's inputs reach."""
    return _output_sites.dispatch(geometry.in_indices, geometry)
