"""Numbers the cells of a regular grid in any number of dimensions, in plain torch."""

import math

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._base.precision import working_dtype
from compat._ops._checks.tensors import check_same_device, check_tensor


def grid_clusters(pos: Tensor, size: Tensor, start: Tensor | None, end: Tensor | None) -> Tensor:
    """Return the cell of each point `[points, ...]`, as int64 `[points]`, with one wait.

    The first axis counts fastest. `size`, `start` and `end` have a value for each coordinate, and
    the last two are by default the points' own bounds. A point outside them shares its number with
    some other cell.
    """
    refuse_onnx("grid_cluster")
    points, size, start, end = _in_one_dtype(pos, size=size, start=start, end=end)
    if not len(points):
        return pos.new_empty(0, dtype=torch.int64)
    columns = points.T.contiguous()  # Along a short last axis, torch does not vectorise.
    low, high = columns.amin(1), columns.amax(1)
    start, end = low if start is None else start, high if end is None else end
    # Torch raises on a whole division by 0, before the check below could name the argument.
    divisor = torch.where(size > 0, size, 1)
    reach = _cells(torch.stack([end, low, high]) - start, divisor)
    sizes, lasts, lowest, highest = torch.cat([size[None], reach]).tolist()
    if not all(each > 0 for each in sizes):
        raise ValueError(f"size must be positive, not {sizes}")
    if not all(map(math.isfinite, lasts + lowest + highest)):
        raise ValueError("pos, start and end must be finite, and so must their number of cells")
    strides = [math.prod(int(last) + 1 for last in lasts[:axis]) for axis in range(len(lasts))]
    furthest = [max(-int(first), int(last), 1) for first, last in zip(lowest, highest, strict=True)]
    if sum(abs(stride) * cell for stride, cell in zip(strides, furthest, strict=True)) >= 2**63:
        raise ValueError(f"size is {sizes}, which gives more cells than int64 can number")
    cells = _cells(columns - start[:, None], size[:, None]).long()
    return cells.mul_(cells.new_tensor(strides)[:, None]).sum(0)


def _cells(offsets: Tensor, size: Tensor) -> Tensor:
    """Divide. A cast to an integer then rounds towards 0, as the whole division here does."""
    return (
        offsets / size if offsets.is_floating_point() else offsets.div(size, rounding_mode="trunc")
    )


def _in_one_dtype(
    pos: Tensor, size: Tensor, start: Tensor | None, end: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Check the arguments, and return them flat, in int64 or in a working dtype."""
    check_tensor("pos", pos)
    check_tensor("size", size)
    axes, dtype = math.prod(pos.shape[1:]), pos.dtype
    if not pos.dim() or not axes:
        raise ValueError(f"pos must have shape [points, coordinates], not {list(pos.shape)}")
    for name, values in {"size": size, "start": start, "end": end}.items():
        if values is not None:
            check_tensor(name, values)
            if values.numel() != axes:
                raise ValueError(
                    f"{name} must have {axes} values, as pos has, not {values.numel()}"
                )
            dtype = torch.promote_types(dtype, values.dtype)
    check_same_device(pos=pos, size=size, start=start, end=end)
    dtype = working_dtype(dtype) if dtype.is_floating_point else torch.int64

    def flat(values: Tensor) -> Tensor:
        return values.detach().flatten().to(dtype)

    bounds = [None if values is None else flat(values) for values in (start, end)]
    return flat(pos).view(-1, axes), flat(size), bounds[0], bounds[1]
