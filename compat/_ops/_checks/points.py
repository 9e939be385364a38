"""Input checks of row indices, and of the counts of stacked samples. Both read values."""

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, refuse_onnx
from compat._ops._checks.tensors import check_integer, check_shape


def check_indices(
    name: str, indices: Tensor, rows: int, least: int = 0, of: str = "points"
) -> None:
    """Check that `indices` are integers in `[least, rows)`, which waits for the device once.

    A stray index that reached a kernel would end an accelerator's process.
    """
    check_integer(name, indices)
    if not is_exporting_to_onnx() and indices.numel():
        low, high = map(int, torch.stack([indices.amin(), indices.amax()]).cpu())
        if low < least or high >= rows:
            raise ValueError(f"{name} holds {low if low < least else high}, outside {rows} {of}")


def stacked_counts(name: str, counts: Tensor, rows: int, samples: int | str) -> list[int]:
    """Return how many of a stacked tensor's `rows` each sample has, once they add up."""
    refuse_onnx("op on stacked samples")
    check_integer(name, counts)
    check_shape(name, counts, samples)
    sizes: list[int] = counts.tolist()
    if sum(sizes) != rows or any(size < 0 for size in sizes):
        raise ValueError(f"{name} must hold counts that add up to {rows}, not {sizes}")
    return sizes


def checked_counts(name: str, counts: Tensor, rows: int, samples: int | str) -> Tensor:
    """Return `stacked_counts` as int64 on the host. An ONNX export passes them on unread."""
    if not is_exporting_to_onnx():
        sizes = stacked_counts(name, counts, rows, samples)
        return torch.tensor(sizes, dtype=torch.int64, device="cpu")
    check_integer(name, counts)
    check_shape(name, counts, samples)
    return counts.long()


def check_runs(name: str, starts: Tensor, lengths: Tensor, within: str, rows: int) -> None:
    """Check that runs of rows lie inside the tensor called `within`, which waits for the device."""
    if is_exporting_to_onnx():
        return
    starts, lengths = starts.long(), lengths.long()
    outside = (starts < 0) | (starts > rows) | (lengths < 0) | (lengths > rows - starts)
    if outside.any():
        raise ValueError(
            f"{name} must keep within the {rows} rows of {within}, "
            f"not take {int(lengths[outside][0])} from row {int(starts[outside][0])}"
        )
