"""The groups that an index makes of a tensor's rows, checked once for any number of uses."""

import torch
from torch import Tensor

from compat._base.exporting import added_rows, is_surely_zero
from compat._ops._checks.settings import whole_number, whole_size
from compat._ops._checks.tensors import check_integer, check_same_device, check_tensor
from compat._ops.scatter._indices import checked_index, count_groups, spoiled
from compat._ops.scatter._layout import Layout, aligned_index, misfit

_SIZES = (int, torch.SymInt)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_NUMBERS = (torch.float32, torch.bfloat16, torch.float16, torch.float64, *_INTEGERS)


def check_numbers(src: Tensor) -> None:
    """Raise `TypeError` unless `src` is a tensor of floats or integers."""
    check_tensor("src", src)
    if src.dtype not in _NUMBERS:
        raise TypeError(f"src must have a floating or an integer dtype, not {src.dtype}")


class Groups:
    """The arguments of a scatter function, as a matrix's rows and a group for each.

    Attributes:
        layout: How `src` becomes the matrix.
        length: The result's length along `dim`.
        count: The number of groups in the whole batch.
        of_rows: Each row's group, as int64 below `count`.
    """

    def __init__(
        self, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
    ) -> None:
        check_tensor("src", src)
        check_integer("index", index)
        check_same_device(src=src, index=index)
        if src.dim() == 0:
            raise ValueError("src must have at least one axis")
        dim = whole_number("dim", dim, -src.dim(), src.dim() - 1) % src.dim()
        aligned = aligned_index("index", index, src, dim)
        if aligned.shape[dim] != src.shape[dim] and aligned.shape[dim] != 1:
            raise misfit("index", index, src, dim)
        self.layout = Layout(src, aligned, dim)

        if out is not None:
            self.layout.check_out(out, src)
            dim_size = out.shape[dim]
        self._invalid: Tensor | None = None
        if dim_size is None:
            self.length = 0 if is_surely_zero(src.shape[dim]) else count_groups(aligned)
        else:
            self.length = _size("dim_size", dim_size)
            aligned, self._invalid = checked_index(aligned, self.length, src)
        self.layout.check_length("src", src.shape[dim])
        self.layout.check_length("the result", self.length)

        sizes = [src.shape[dim] if axis == dim else -1 for axis in range(src.dim())]
        self.of_rows = self.layout.joined(aligned.long().expand(sizes), self.length)
        self.count = self.layout.batch * self.length

    def sizes(self) -> Tensor:
        """Return the number of rows in each group, as int32 `[count, 1]`."""
        ones = torch.ones_like(self.of_rows, dtype=torch.int32)
        return added_rows(ones.new_zeros(self.count), self.of_rows, ones)[:, None]

    def spread(self, values: Tensor) -> Tensor:
        """Return for each row its group's row of `values`."""
        return values.index_select(0, self.of_rows)

    def result(self, rows: Tensor, length: int | None = None) -> Tensor:
        """Return a row for each group, or `length` rows a member, with the axes of `src`."""
        shaped = self.layout.from_rows(rows, self.length if length is None else length)
        return spoiled(shaped, self._invalid)


def _size(name: str, value: int) -> int:
    # To compare a size that torch is tracing would fix it, or bound it.
    if torch.compiler.is_compiling() and isinstance(value, _SIZES):
        return value
    return whole_size(name, value)
