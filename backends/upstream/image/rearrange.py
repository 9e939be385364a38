"""mmcv's ops that only move values: PSA masks, temporal shifts and rotated filters."""

import math

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends import Limit
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv import as_moved, run_linear_op
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu


@mmcv_kernel(
    "psa_mask",
    on_cpu=True,
    on_npu="psamask_backward_npu",
    values_made=lambda x: len(x) * math.prod(x.shape[2:]) ** 2,
)
def psa_mask(x: Tensor, rows: int, columns: int, distribute: bool) -> Tensor:
    batch, _, height, width = x.shape
    options = {"psa_type": int(distribute), "num_": batch, "h_feature": height, "w_feature": width}
    for axis, side in (("h", rows), ("w", columns)):
        options |= {f"{axis}_mask": side, f"half_{axis}_mask": (side - 1) // 2}
    return run_linear_op(
        "psamask", x, [], (batch, height * width, height, width), writes_all=False, **options
    )


@mmcv_kernel("tin_shift")
def tin_shift(x: Tensor, shift: Tensor) -> Tensor:
    """Shift with mmcv's forward in both directions, since its backward shifts the wrong way."""
    shift = shift if shift.dtype == torch.int32 else shift.long()
    shift = shift.clamp(-x.shape[1], x.shape[1]).int().contiguous()

    def shifted(frames: Tensor, by: Tensor) -> Tensor:
        output = torch.zeros_like(frames)
        mmcv_extension.tin_shift_forward(as_moved(frames), by, as_moved(output))
        return output

    return differentiable(
        lambda frames: shifted(frames, shift),
        lambda grad: [shifted(grad, -shift)],
        x,
        keeps_inputs=False,
    )


def _rotated_values(x: Tensor, places: Tensor) -> int:
    return math.prod(x.shape[:2]) * (len(places) + 1) * places.shape[1]


def _has_no_open_collision(x: Tensor, places: Tensor) -> bool:
    """Tell whether no winner of a collision is left to mmcv. On a GPU we settle them first.

    This waits for an NPU, as the check of the indices has.
    """
    return on_a_gpu(x) or not (places.sort(0).values.diff(dim=0) == 0).any()


@mmcv_kernel(
    "active_rotated_filter",
    on_cpu=True,
    on_npu="active_rotated_filter_backward_npu",
    values_made=_rotated_values,
    limits=[Limit("no two entries in one place, unless on a GPU", _has_no_open_collision)],
)
def active_rotated_filter(x: Tensor, places: Tensor) -> Tensor:
    if not on_a_gpu(x):
        return _rotated(x, places)
    # An entry that loses a collision goes to a spare place, which is then dropped.
    spare = len(places)
    entries = torch.arange(spare, device=x.device)[:, None].expand_as(places)
    winners = torch.zeros_like(places).scatter_reduce_(0, places, entries, "amax")
    places = torch.where(winners.gather(0, places) == entries, places, spare)
    filters = pad(x.flatten(2), (0, 1))[:, :, None, None]
    turned = _rotated(filters, pad(places, (0, 0, 0, 1), value=spare))[..., :spare]
    return turned.contiguous().view(len(turned), -1, *x.shape[3:])


def _rotated(x: Tensor, places: Tensor) -> Tensor:
    outputs, inputs, orientations, height, width = x.shape
    indices = (places + 1).int().reshape(*x.shape[2:], -1).contiguous()
    shape = outputs * places.shape[1], inputs * orientations, height, width
    if not (on_a_gpu(x) and x.element_size() == 2):
        return run_linear_op("active_rotated_filter", x, [indices], shape, writes_all=False)

    def forward(filters: Tensor) -> Tensor:
        output = filters.new_zeros(shape)
        mmcv_extension.active_rotated_filter_forward(as_moved(filters), indices, as_moved(output))
        return output

    def backward(grad: Tensor) -> list[Tensor]:
        sums = grad.new_empty(outputs, inputs, orientations, height, width, dtype=torch.float32)
        mmcv_extension.active_rotated_filter_backward(grad.float(), indices, sums.zero_())
        return [sums.to(grad.dtype)]

    return differentiable(forward, backward, x, keeps_inputs=False)
