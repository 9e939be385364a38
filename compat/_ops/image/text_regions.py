"""Grows text instances from their kernels, breadth first, as PSENet and PAN do."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.exporting import refuse_onnx
from compat._base.precision import widen
from compat._ops._checks.limits import MAX_LABELS
from compat._ops._checks.settings import indices_between, whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat.dispatch import Draw, Form, Op


def _seeds(draw: Draw, *shape: int) -> Tensor:
    return (draw.integers(16, *shape) - 12).clamp(min=0).int()


def _kernels(draw: Draw, *shape: int) -> tuple[Any, ...]:
    return draw.integers(3, 3, *shape).to(torch.uint8), _seeds(draw, *shape), 2, 3


def _embedded(draw: Draw, *shape: int) -> tuple[Any, ...]:
    embedding = draw.floats(draw.raw_normal(*shape, 2), grad=False)
    mask, contour = draw.integers(4, *shape) > 0, draw.integers(3, *shape).to(torch.uint8)
    return mask, embedding, _seeds(draw, *shape), contour, 4, 1.7


_expand = Op[Tensor](
    "contour_expand", Form("masks[Kernels height width] labels[height width]", counts="count")
)
_group = Op[Tensor](
    "pixel_group",
    Form(
        "mask[height width] embedding[height width Depth] labels[height width] "
        "contour[height width]",
        counts="count",
        picks=True,
    ),
)


@_expand.define(
    {"plain": lambda draw: _kernels(draw, 6, 7), "empty": lambda draw: _kernels(draw, 0, 3)},
    dtypes=[torch.float32],
)
def contour_expand(masks: Tensor, labels: Tensor, min_area: int, last_label: int) -> Tensor:
    """Return each pixel's label, once the seeds have grown through the first, largest mask.

    `masks` is `[kernels, height, width]`. `labels` is `[height, width]`, from 0 for none to
    `last_label`, and the result is the same in int64.

    As in mmcv, the last mask stands for the seeds, and those between are not consulted.
    A pixel goes to the first neighbour to reach it. Seeds of under `min_area` pixels are dropped.
    """
    check_shape("kernel_mask", masks, "kernels", "height", "width")
    check_integer("internal_kernel_label", labels)
    check_shape("internal_kernel_label", labels, *masks.shape[1:])
    whole_number("min_kernel_area", min_area, 0)
    whole_number("kernel_num", last_label, 0, MAX_LABELS)
    check_same_device(kernel_mask=masks, internal_kernel_label=labels)
    labels = indices_between(labels, "internal_kernel_label", 0, last_label)
    return _expand.dispatch(masks.bool(), labels, min_area, last_label + 1)


@_group.define(
    {"plain": lambda draw: _embedded(draw, 6, 7), "empty": lambda draw: _embedded(draw, 0, 3)}
)
def pixel_group(
    mask: Tensor, embedding: Tensor, labels: Tensor, contour: Tensor, count: int, distance: float
) -> Tensor:
    """Return each pixel's label, once the kernels have grown from their contours in `mask`.

    `embedding` is `[height, width, channels]`. The other tensors, and the int64 result, are
    `[height, width]`. Labels lie below `count`, and 0 means none.

    A kernel takes only pixels whose embedding is nearer than `distance` to its own mean.
    """
    labels = _checked_seeds(mask, embedding, labels, contour, count)
    return _group.dispatch(
        mask.bool(), embedding.detach(), labels, contour.bool(), max(count, 1), float(distance)
    )


def group_by_embedding(
    mask: Tensor, embedding: Tensor, labels: Tensor, contour: Tensor, count: int, distance: float
) -> Tensor:
    """Return what `pixel_group` does, but for pixels that need not touch their kernel.

    A free pixel of `mask` joins the first kernel whose mean is near enough. `contour` is not read.
    """
    refuse_onnx("pixel_group")
    labels = _checked_seeds(mask, embedding, labels, contour, count)
    vectors, grown = widen(embedding.detach()), labels
    sums = vectors.new_zeros(max(count, 1), vectors.shape[2])
    sums.index_add_(0, labels.flatten(), vectors.flatten(0, 1))
    means = sums / labels.flatten().bincount(minlength=len(sums))[:, None]
    for label in labels[labels > 0].unique().tolist():
        is_near = (vectors - means[label]).square().sum(2) < distance**2
        grown = grown.masked_fill(is_near & (mask != 0) & (grown == 0), label)
    return grown


def _checked_seeds(
    mask: Tensor, embedding: Tensor, labels: Tensor, contour: Tensor, count: int
) -> Tensor:
    check_shape("mask", mask, "height", "width")
    check_floats("embedding", embedding, *mask.shape, "channels")
    check_integer("kernel_label", labels)
    check_shape("kernel_label", labels, *mask.shape)
    check_shape("kernel_contour", contour, *mask.shape)
    whole_number("kernel_region_num", count, 0, MAX_LABELS)
    check_same_device(mask=mask, embedding=embedding, kernel_label=labels, kernel_contour=contour)
    return indices_between(labels, "kernel_label", 0, max(count, 1) - 1)


def list_regions(score: Tensor, labels: Tensor, count: int) -> list[list[float]]:
    """List for each label its mean score, its area, and then x and y of each of its pixels.

    Label 0 counts as having no pixels.
    """
    check_floats("score", score, *labels.shape)
    score, labels = widen(score.detach().cpu()), labels.cpu()
    sums = score.new_zeros(max(count, 1)).index_add_(0, labels.flatten(), score.flatten()).tolist()
    regions = [[0.0, 0.0] for _ in range(count)]
    # Whole runs of a row are listed at once, and share their floats, which are slow to make.
    columns = [float(x) for x in range(labels.shape[1])]
    ended_rows = functional.pad(labels, (0, 1)).flatten()
    owners, lengths = ended_rows.unique_consecutive(return_counts=True)
    runs = torch.stack([owners, lengths.cumsum(0) - lengths, lengths], 1)[owners > 0]
    for label, start, length in runs.tolist():
        y, x = divmod(start, len(columns) + 1)
        pairs = [float(y)] * (2 * length)
        pairs[::2] = columns[x : x + length]
        regions[label] += pairs
    for region, total in zip(regions, sums, strict=False):
        if area := len(region) / 2 - 1:
            region[:2] = total / area, area
    return regions
