"""Ops on whole feature maps, and the grouping of pixels into text."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import compat
from compat._bench.cases import Options, Plan
from compat._bench.workloads.detection import THREADS
from compat._bench.workloads.gpu._inputs import learning, size
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plans_on_any_device
from compat._bench.workloads.gpu.images import rotated_filters

_PAGE, _WORD = 320, (32, 80)
_PSA_WINDOW = 33

_job = partial(mmcv_job, trains=True)


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for deformable convolution, the ops that rearrange maps, and text."""
    return plans_on_any_device(_jobs(), THREADS)


def _jobs() -> Iterator[Job]:
    yield _job("deform_conv2d", "256 by 50 by 84", _deformed)
    yield _job("modulated_deform_conv2d", "256 by 50 by 84", _modulated)
    yield _job("carafe", "256 by 50 by 84, to twice the size", _upsampled)
    yield _job(
        lambda ops: ops.Correlation(max_displacement=10, dilation_patch=2),
        "Correlation, FlowNetC's, 256 by 48 by 64",
        lambda: (learning(1, 256, 48, 64), learning(1, 256, 48, 64)),
    )
    yield _job(
        lambda ops: ops.PSAMask("collect", _PSA_WINDOW),
        "PSAMask, 17 by 17",  # At PSANet's 49 by 49, mmcv takes 10 s for each image.
        lambda: [_random(1, _PSA_WINDOW**2, size(17), size(17))],
    )
    yield _job("active_rotated_filter", "32 by 256 filters, 8 rotations", rotated_filters)
    yield mmcv_job("contour_expand", "40 words on 320 by 320", _kernels)
    yield mmcv_job("pixel_group", "40 words on 320 by 320", _embedded)


def _deformed() -> tuple[Any, ...]:
    return learning(1, 256, 50, 84), learning(1, 18, 50, 84), learning(256, 256, 3, 3), 1, 1


def _modulated() -> tuple[Any, ...]:
    image, offsets, weight, *settings = _deformed()
    return image, offsets, learning(1, 9, 50, 84).sigmoid(), weight, None, *settings


def _random(*shape: int) -> Tensor:
    """Draw values that need a gradient, in a shape that `size` does not cap."""
    return torch.rand(shape, device=compat.device(), requires_grad=True)


def _upsampled() -> tuple[Any, ...]:
    return learning(1, 256, 50, 84), _random(1, 25, 2 * size(50), 2 * size(84)), 5, 1, 2


def _words(margin: int) -> Tensor:
    """Return a page with a label for each word, and 0 within `margin` of the word's cell's edge."""
    (height, width), places = _WORD, torch.arange(size(_PAGE), dtype=torch.int32)
    down, across = ((places % side >= margin) & (places % side < side - margin) for side in _WORD)
    labels = 1 + places[:, None] // height * (_PAGE // width) + places // width
    return labels * (down[:, None] & across)


def _kernels() -> tuple[Any, ...]:
    seeds = _words(12)
    masks = torch.stack([_words(margin) > 0 for margin in (4, 8, 12)])
    return masks.byte(), seeds, 16, int(seeds.max())


def _embedded() -> tuple[Any, ...]:
    text, seeds = _words(4), _words(12)
    embedding = text[:, :, None] + torch.randn(*text.shape, 4) / 4
    contour = (seeds != _words(13)).byte()
    return torch.rand(text.shape), text > 0, embedding, seeds, contour, int(seeds.max()) + 1, 3.0
