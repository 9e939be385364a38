"""Pooling of regions from a feature map at stride 8, as in the R-CNNs and their kin."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compat._bench.cases import Options, Plan
from compat._bench.workloads.gpu._inputs import image_boxes, integers, learning, size, uniform
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plans, torchvision

_SCALE, _BINS = 1 / 8, (7, 7)
_ON_MAPS = "1,024 RoIs on 2 by 256 by 100 by 168"

_job = partial(mmcv_job, trains=True)


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for the RoI ops."""
    return plans(_jobs())


def _jobs() -> Iterator[Job]:
    align = torchvision(lambda ops, *inputs: ops.roi_align(*inputs, aligned=True))
    for dtype in (torch.float32, torch.float16):
        title = f"{_ON_MAPS}, {str(dtype).removeprefix('torch.')}"
        yield _job("roi_align", title, partial(_upright, dtype), {"torchvision": align})
    pool = torchvision(lambda ops, *inputs: ops.roi_pool(*inputs))
    yield _job("roi_pool", _ON_MAPS, _upright, {"torchvision": pool})
    yield _job("prroi_pool", _ON_MAPS, _upright)
    yield _job("deform_roi_pool", _ON_MAPS, _deformed)
    yield _job("roi_align_rotated", _ON_MAPS, _rotated, compiles=True)
    yield _job("riroi_align_rotated", _ON_MAPS, _rotated, compiles=True)
    yield _job("bezier_align", "100 curves of 8 by 32 bins", curved, compiles=True)
    yield _job("border_align", "2 by 512 by 50 by 84", _borders)
    yield _job("rotated_feature_align", "2 by 256 by 128 by 128, 5 points", refined, compiles=True)


def _maps(dtype: torch.dtype = torch.float32) -> Tensor:
    return learning(2, 256, 100, 168, dtype=dtype)


def _in_either_image(boxes: Tensor) -> Tensor:
    return torch.cat([integers(2, len(boxes), 1), boxes], 1)


def _upright(dtype: torch.dtype = torch.float32) -> tuple[Any, ...]:
    return _maps(dtype), _in_either_image(image_boxes(1024)).to(dtype), _BINS, _SCALE


def _deformed() -> tuple[Any, ...]:
    maps, rois, *settings = _upright()
    return maps, rois, learning(1024, 2, *_BINS), *settings


def rotated_boxes(count: int) -> Tensor:
    return uniform(count, (100, 900), (100, 700), (16, 230), (16, 100), (-1.5, 1.5))


def _rotated() -> tuple[Any, ...]:
    return _maps(), _in_either_image(rotated_boxes(1024)), _BINS, _SCALE, 2


def curved() -> tuple[Any, ...]:
    top = [(x, 8 * (x % 3)) for x in (0, 70, 140, 210)]
    outline = top + [(x, y + 40) for x, y in reversed(top)]
    corners = uniform(100, (0, 1100), (0, 700))
    controls = corners[:, None] + corners.new_tensor(outline)
    return _maps(), _in_either_image(controls.flatten(1)), (8, 32), _SCALE, 1, True


def _borders() -> tuple[Any, ...]:
    boxes = image_boxes(4200) / 16
    return learning(2, 512, 50, 84), boxes.repeat(2, 1, 1), 10


def refined() -> tuple[Any, ...]:
    side = size(128)
    boxes = rotated_boxes(128).repeat(2, side, 1, 1)
    shifts = functional.pad(uniform(128, (-100, 100), (-100, 100)), (0, 3))
    return learning(2, 256, side, side), boxes + shifts[:, None], _SCALE, 5
