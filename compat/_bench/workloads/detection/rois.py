"""Pooling of regions from a feature map at stride 8."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from compat._bench.cases import Options, Plan
from compat._bench.workloads.detection import THREADS
from compat._bench.workloads.gpu._inputs import image_boxes, learning
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plans_on_any_device
from compat._bench.workloads.gpu.rois import curved, refined, rotated_boxes

_ON_A_MAP = "512 RoIs on 256 by 100 by 168"

_job = partial(mmcv_job, trains=True)


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for the RoI ops."""
    return plans_on_any_device(_jobs(), THREADS)


def _jobs() -> Iterator[Job]:
    yield _job("roi_align", _ON_A_MAP, lambda: _pooling(image_boxes(512), 0, "avg", True))
    for ratio, samples in ((2, "4 samples"), (0, "a sample for each pixel")):
        inputs = partial(_rotated, ratio)
        yield _job("roi_align_rotated", f"{_ON_A_MAP}, {samples} in a bin", inputs)
    yield _job("bezier_align", "100 curves of 8 by 32 bins", curved)
    yield _job("rotated_feature_align", "2 by 256 by 128 by 128, 5 points", refined)


def _rotated(ratio: int) -> tuple[Any, ...]:
    return _pooling(rotated_boxes(512), ratio)


def _pooling(boxes: Tensor, *settings: object) -> tuple[Any, ...]:
    return learning(1, 256, 100, 168), functional.pad(boxes, (1, 0)), (7, 7), 1 / 8, *settings
