"""Pairs in mmcv's layout: `[taps, input or output, pairs]`, padded with -1, and a count a tap."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from compat._base.deferred_checks import poll
from compat._base.exporting import refuse_onnx
from compat._base.precision import widen
from compat._ops._checks.points import check_indices
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat.backends._shared.scatter.segments import raise_to_largest
from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry
from compat.dispatch import autocast_dtype


def tap_tables(
    geometry: Geometry, size: Sequence[int] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a geometry's output sites, its pairs and each tap's count, all as int32.

    With a kernel's `size`, only so many of the first taps along each axis are kept.
    """
    pairs, rows = pairs_of(geometry), len(geometry.in_indices)
    poll(geometry.in_indices.device)  # The pairs' counts have waited for the sites' check.
    counts = pairs.in_rows.new_tensor(pairs.tap_counts)
    used = torch.arange(rows, device=counts.device) < counts[:, None]
    table = counts.new_full((len(counts), rows, 2), -1)
    table[used] = torch.stack([pairs.in_rows, pairs.out_rows], 1)
    if size is not None:
        kept, axes = tuple(map(slice, size)), geometry.window.size
        table, counts = (
            x.unflatten(0, axes)[kept].flatten(0, len(axes) - 1) for x in (table, counts)
        )
    return pairs.out_indices, table.transpose(1, 2).int().contiguous(), counts.int()


def convolve_by_taps(
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    table: Tensor,
    counts: Tensor,
    rows: int,
    inverse: bool,
) -> Tensor:
    """Convolve to `rows` output rows from the tables alone. `filters` is `[*kernel, in, out]`."""
    sources, targets, sizes = _checked_pairs(features, table, counts, rows, inverse)
    check_floating("filters", filters)
    check_same_device(features=features, filters=filters, bias=bias)
    taps = filters.flatten(0, -3) if filters.dim() > 2 else filters[None]
    check_shape("filters, with its kernel flattened,", taps, len(sizes), features.shape[1], "out")
    dtype, wide = autocast_dtype(features.device.type, features.dtype), widen(features)
    output = wide.new_zeros(int(rows), taps.shape[2])
    with torch.autocast(features.device.type, enabled=False):
        for tap, source, target in zip(
            taps.to(wide.dtype), sources.split(sizes), targets.split(sizes), strict=True
        ):
            output.index_add_(0, target, wide.index_select(0, source) @ tap)
    if bias is not None:
        check_floats("bias", bias, taps.shape[2])
        output = output + bias
    return output.to(dtype)


def max_pool_by_taps(features: Tensor, table: Tensor, counts: Tensor, rows: int) -> Tensor:
    """Max-pool to `rows` output rows from the tables alone.

    As in `sparse_max_pool`, 0 takes part, and every largest row gets the whole gradient.
    """
    sources, targets, _ = _checked_pairs(features, table, counts, rows, inverse=False)
    members = widen(features).index_select(0, sources)
    values = members.detach()
    largest = raise_to_largest(values.new_zeros(int(rows), values.shape[1]), values, targets)
    wins = (values == largest.index_select(0, targets)) & values.isfinite()
    zeros_with_gradient = torch.where(wins, members - values, 0)
    return largest.index_add(0, targets, zeros_with_gradient).to(features.dtype)


def avg_pool_by_taps(
    features: Tensor, table: Tensor, counts: Tensor, rows: int
) -> tuple[Tensor, Tensor]:
    """Return the mean of each of `rows` output rows' inputs, and their number as int32."""
    sources, targets, _ = _checked_pairs(features, table, counts, rows, inverse=False)
    ones = torch.ones_like(targets, dtype=torch.int32)
    sizes = ones.new_zeros(int(rows)).index_add_(0, targets, ones)
    sums = _sums(widen(features), sources, targets, rows)
    return (sums / sizes.clamp(min=1)[:, None]).to(features.dtype), sizes


def share_by_taps(
    features: Tensor, sizes: Tensor, table: Tensor, counts: Tensor, rows: int
) -> Tensor:
    """Divide each row of `features` by its size, and add it to the output rows paired with it."""
    sources, targets, _ = _checked_pairs(features, table, counts, rows, inverse=False)
    check_shape("count_out", sizes, len(features))
    return _sums(widen(features) / sizes[:, None], sources, targets, rows).to(features.dtype)


def gradients(
    function: Callable[..., Tensor], grad_output: Tensor, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradients of `function(*inputs)`, for the libraries' own backward functions."""
    # Autograd is off in inference mode, and can save no tensor that was made there.
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [each.detach().clone().requires_grad_() for each in inputs]
        output = function(*leaves)
        check_floats("out_bp", grad_output, *output.shape)
        return torch.autograd.grad(output, leaves, grad_output)


def _sums(features: Tensor, sources: Tensor, targets: Tensor, rows: int) -> Tensor:
    zeros = features.new_zeros(int(rows), features.shape[1])
    return zeros.index_add(0, targets, features.index_select(0, sources))


def _checked_pairs(
    features: Tensor, table: Tensor, counts: Tensor, rows: int, inverse: bool
) -> tuple[Tensor, Tensor, list[int]]:
    refuse_onnx("sparse op on given tables")
    check_floats("features", features, "rows", "channels")
    check_integer("indice_pairs", table)
    check_shape("indice_pairs", table, "taps", 2, "pairs")
    check_integer("indice_pair_num", counts)
    check_shape("indice_pair_num", counts, len(table))
    check_same_device(features=features, indice_pairs=table)
    sizes = [int(size) for size in counts.cpu()]
    if not all(0 <= size <= table.shape[2] for size in sizes):
        raise ValueError(f"indice_pair_num must be from 0 to {table.shape[2]}, not {sizes}")
    used = torch.arange(table.shape[2], device=table.device) < counts.to(table.device)[:, None]
    near, far = table.transpose(1, 2)[used].long().unbind(1)
    sources, targets = (far, near) if inverse else (near, far)
    check_indices("indice_pairs", sources, len(features))
    check_indices("indice_pairs", targets, whole_number("num_activate_out", rows, 0))
    return sources, targets, sizes
