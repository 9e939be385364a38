"""The ops that only move values."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, UP_TO_FLOAT32, linear, unfit
from compat.backends.upstream._mmcv_launch import extension, on_a_gpu


def _psa_declines(x: Tensor, *_: Any) -> Iterator[str]:
    made = len(x) * math.prod(x.shape[2:]) ** 2
    return unfit(x, made=made, on_cpu=True, on_npu="psamask_backward_npu")


@backend.kernel("psa_mask", declines=_psa_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS)
def psa_mask(x: Tensor, rows: int, columns: int, distribute: bool) -> Tensor:
    batch, _, height, width = x.shape
    options = {"psa_type": int(distribute), "num_": batch, "h_feature": height, "w_feature": width}
    for axis, side in (("h", rows), ("w", columns)):
        options |= {f"{axis}_mask": side, f"half_{axis}_mask": (side - 1) // 2}
    return linear(
        "psamask", x, [], (batch, height * width, height, width), writes_all=False, **options
    )


@backend.kernel("tin_shift", declines=unfit, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS)
def tin_shift(x: Tensor, shift: Tensor) -> Tensor:
    """mmcv's backward shifts the same way again, so its forward serves for both."""
    shift = shift.long().clamp(-x.shape[1], x.shape[1]).int().contiguous()

    def shifted(frames: Tensor, by: Tensor) -> Tensor:
        output = torch.zeros_like(frames)
        extension.tin_shift_forward(frames, by, output)
        return output

    return differentiable(
        lambda frames: shifted(frames, shift), lambda grad, _: [shifted(grad, -shift)], x.float()
    ).to(x.dtype)


def _filter_declines(x: Tensor, places: Tensor) -> Iterator[str]:
    made = math.prod(x.shape[:2]) * (len(places) + 1) * places.shape[1]
    function = "active_rotated_filter_backward_npu"
    reasons = list(unfit(x, places, made=made, on_cpu=True, on_npu=function))
    # This waits for an NPU, as the check of the indices has.
    if not reasons and not on_a_gpu(x) and (places.sort(0).values.diff(dim=0) == 0).any():
        reasons.append("mmcv leaves the winner of a collision open")
    yield from reasons


@backend.kernel(
    "active_rotated_filter",
    declines=_filter_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; no two entries in one place, unless on a GPU",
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
    return linear("active_rotated_filter", x, [indices], shape, writes_all=False)
