"""Deformable attention and convolution, at the sizes of Deformable DETR and a ResNet with DCN."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import compat
from compat._bench.cases import Options, Plan
from compat._bench.workloads import attention
from compat._bench.workloads.gpu._inputs import learning, normal, size
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plain, plans, torchvision

_BATCH = 2


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for deformable attention and deformable convolution."""
    return plans(_jobs())


def _jobs() -> Iterator[Job]:
    for part, queries, dtype in (
        ("encoder", None, torch.float32),
        ("encoder", None, torch.float16),
        ("decoder", attention.DECODER_QUERIES, torch.float32),
    ):
        yield mmcv_job(
            attrgetter("multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply"),
            f"Deformable attention, {part}, batch {_BATCH}, {str(dtype).removeprefix('torch.')}",
            partial(_attention_inputs, queries, dtype),
            {"plain torch": plain(_attend, _with_listed_levels)},
            trains=True,
        )
    for op, modulated, peer in (
        ("deform_conv2d", False, _deform_conv),
        ("modulated_deform_conv2d", True, _modulated_deform_conv),
    ):
        for autocast in (False, True):
            yield mmcv_job(
                op,
                f"{_BATCH} by 256 by 50 by 84, {'autocast' if autocast else 'float32'}",
                partial(_conv_inputs, modulated, torch.float16 if autocast else torch.float32),
                {
                    "torchvision": torchvision(peer),
                    "plain torch": plain(_convolve, partial(_without_the_window, modulated)),
                },
                trains=True,
                autocast=autocast,
            )


def _attention_inputs(queries: int | None, dtype: torch.dtype) -> tuple[Any, ...]:
    def batched(tensor: Tensor) -> Tensor:
        return torch.cat([tensor.to(compat.device(), dtype)] * _BATCH).requires_grad_()

    value, shapes, locations, weights = attention.make_inputs(attention.LEVELS, queries)
    shapes = shapes.to(compat.device())
    starts = shapes.prod(1).cumsum(0) - shapes.prod(1)
    return batched(value), shapes, starts, batched(locations), batched(weights), 64


def _with_listed_levels(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, step: int
) -> tuple[Any, ...]:
    return value, shapes.tolist(), locations, weights


def _attend(value: Tensor, levels: list[list[int]], locations: Tensor, weights: Tensor) -> Tensor:
    """Compute deformable attention by one `grid_sample` for each level."""
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], 2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        functional.grid_sample(level.unflatten(2, shape), grid, align_corners=False)
        for level, shape, grid in zip(maps, levels, grids, strict=True)
    ]
    weighted = torch.cat(samples, 3) * weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
    return weighted.sum(3).view(len(value), -1, locations.shape[1]).mT.contiguous()


def _conv_inputs(modulated: bool, dtype: torch.dtype) -> tuple[Any, ...]:
    """The weight stays in float32, as a model's does under autocast."""
    image = learning(_BATCH, 256, 50, 84, dtype=dtype)
    offsets = learning(_BATCH, 18, 50, 84, dtype=dtype)
    weight = (normal(256, 256, 3, 3) / (9 * size(256)) ** 0.5).requires_grad_()
    if not modulated:
        return image, offsets, weight, 1, 1
    mask = normal(_BATCH, 9, 50, 84, dtype=dtype).sigmoid().requires_grad_()
    return image, offsets, mask, weight, None, 1, 1


def _without_the_window(modulated: bool, *inputs: Any) -> tuple[Any, ...]:
    return inputs[:4] if modulated else (*inputs[:2], None, inputs[2])


def _convolve(image: Tensor, offsets: Tensor, mask: Tensor | None, weight: Tensor) -> Tensor:
    """Compute a padded deformable convolution of 3 by 3, by `grid_sample` and a pointwise one."""
    height, width = image.shape[2:]
    along = partial(torch.arange, device=image.device)
    taps = along(9)[:, None, None]
    y = offsets[:, 0::2].float() + (along(height)[:, None] + taps // 3 - 1)
    x = offsets[:, 1::2].float() + (along(width) + taps % 3 - 1)
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], 4).flatten(1, 2)
    samples = functional.grid_sample(image.float(), grid, align_corners=False)
    columns = samples.unflatten(2, (9, height))
    columns = columns if mask is None else columns * mask[:, None]
    return functional.conv2d(columns.flatten(1, 2), weight.flatten(1)[..., None, None])


def _deform_conv(ops: Any, image: Tensor, offsets: Tensor, weight: Tensor, *window: int) -> Any:
    return ops.deform_conv2d(image, offsets, weight, None, *window)


def _modulated_deform_conv(
    ops: Any, image: Tensor, offsets: Tensor, mask: Tensor, *rest: Any
) -> Any:
    return ops.deform_conv2d(image, offsets, *rest, mask=mask)
