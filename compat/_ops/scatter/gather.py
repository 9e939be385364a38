"""Copies each group's slice of a tensor to the group's members, in plain torch."""

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._base.padding import pad
from compat._base.precision import widen
from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.tensors import check_integer, check_same_device
from compat._ops.scatter._groups import check_numbers
from compat._ops.scatter._indices import checked_index, checked_pointers, count_groups, spoiled
from compat._ops.scatter._layout import Layout, aligned_index, last_axis_of
from compat.backends._shared.scatter.reduce import segments_of_rows


def gather_by_index(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    """Return the slices of `src` at `index`, along the last axis of `index`, in `out` if given."""
    aligned, layout = _laid_out("index", index, src)
    length, count = aligned.shape[layout.dim], src.shape[layout.dim]
    layout.check_length("the result", length)
    if out is not None:
        layout.check_out(out, src, length)
    aligned, invalid = checked_index(aligned, count, src)
    taken = _take(layout.to_rows(src), layout.joined(aligned, count))
    result = spoiled(layout.from_rows(taken, length), invalid)
    return result if out is None else out.copy_(result)


def gather_by_pointers(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    """Return slice i of `src` at the places from pointer i up to the next, in `out` if given.

    A place in no segment is 0, or keeps its value in `out`. Without `out`, the result ends at the
    largest pointer.
    """
    aligned, layout = _laid_out("indptr", indptr, src)
    dim, pointers = layout.dim, aligned.shape[layout.dim]
    if src.shape[dim] != max(pointers - 1, 0):
        raise ValueError(
            f"indptr must have one more pointer than src has slices, {src.shape[dim] + 1}, "
            f"not {pointers}"
        )
    if out is None:
        aligned, invalid = checked_pointers(aligned, dim, MAX_COUNT, src)
        if is_exporting_to_onnx():
            length = count_groups(aligned - 1)
        else:
            length = int(aligned.max()) if aligned.numel() > 0 and pointers > 1 else 0
    else:
        layout.check_out(out, src)
        length = out.shape[dim]
        aligned, invalid = checked_pointers(aligned, dim, length, src)
    layout.check_length("the result", length)

    # A place is in segment 0 before the first pointer, and in a multiple of `pointers` after a
    # member's last. Those read a row of zeros.
    segments = segments_of_rows(
        layout.joined(aligned.clamp(max=length), length), layout.batch * length
    )
    table = layout.to_rows(src).reshape(layout.batch, src.shape[dim], layout.channels)
    table = pad(pad(table, (0, 0, 1, 0)).flatten(0, 1), (0, 0, 0, 1))
    taken = _take(table, segments)
    if out is not None:
        outside = segments % max(pointers, 1) == 0
        taken = torch.where(outside[:, None], layout.to_rows(out), taken)
    result = spoiled(layout.from_rows(taken, length), invalid)
    return result if out is None else out.copy_(result)


def _laid_out(name: str, index: Tensor, src: Tensor) -> tuple[Tensor, Layout]:
    check_numbers(src)
    dim = last_axis_of(name, index, src)
    check_integer(name, index)
    check_same_device(**{"src": src, name: index})
    aligned = aligned_index(name, index, src, dim)
    return aligned, Layout(src, aligned, dim)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    if table.requires_grad:  # The gradient is a sum, which 16 bits would cut short.
        return widen(table).index_select(0, rows).to(table.dtype)
    return table.index_select(0, rows)
