"""Deformable aggregation, as the 910's kernels do it.

A point is skipped by comparisons that NaN passes, and float16 is rounded at every step of the sum.
Backward adds to the features' gradient, and writes the other two only for the points in view.
"""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import gradients, on_device, require

CORE_BYTES = 192 * 1024


def _check(features, shapes, starts, locations, weights):
    require(simulator.is_a2_or_later() and not simulator.is_950(), "this chip has no such kernel")
    require(features.dtype in (torch.float32, torch.float16), f"the features are {features.dtype}")
    require(locations.dtype == weights.dtype == features.dtype, "the three inputs differ in dtype")
    require(shapes.dtype == starts.dtype == torch.int32, "the tables must be int32")
    inputs = features, shapes, starts, locations, weights
    require([each.dim() for each in inputs] == [3, 3, 2, 5, 6], "an input has the wrong rank")
    require(all(each.is_contiguous() for each in inputs), "an input has strides")
    batch, _, points, cameras, levels, groups = weights.shape
    require(locations.shape == (*weights.shape[:4], 2), "locations and weights differ in shape")
    require(shapes.shape == (*starts.shape, 2) == (cameras, levels, 2), "the tables' shapes")
    require(len(features) == batch, "the features and the weights differ in batch")
    require(groups % 8 == 0, f"the groups must be a multiple of 8, not {groups}")
    channels, size = features.shape[2], features.element_size()
    require(channels * size % (32 * groups) == 0, "a group must fill whole blocks of 32 bytes")
    forward = (8 * levels + 1) * channels
    backward = 10 * 1024 + (16 + 2 * levels) * channels + levels * groups
    held = max(forward, backward) + levels * groups + 2 * points * cameras
    require(held * size <= CORE_BYTES, "an anchor does not fit the core")
    x, y = locations.unbind(-1)
    skipped = (x <= 0) | (x >= 1) | (y <= 0) | (y >= 1)
    require(not locations[~skipped].isnan().any(), "NaN was taken for a place in the image")
    require(((starts >= 0) & (starts + shapes.prod(2) <= features.shape[1])).all(), "a level")
    return ~skipped


def _aggregate(features, shapes, starts, locations, weights, seen):
    batch, anchors, _, _, _, groups = weights.shape
    sample, anchor, _, camera = seen.nonzero().unbind(1)
    x, y = locations[seen].float().unbind(1)
    out = features.new_zeros(batch * anchors, features.shape[2])
    for level, level_weights in enumerate(weights[seen].unbind(1)):
        height, width = shapes[camera, level].unbind(1)
        across, down = x * width - 0.5, y * height - 0.5
        left, top = across.detach().floor(), down.detach().floor()
        for row, row_share in ((top, top + 1 - down), (top + 1, down - top)):
            for column, column_share in ((left, left + 1 - across), (left + 1, across - left)):
                inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
                place = starts[camera, level] + row.long() * width + column.long()
                pixels = features[sample, place * inside].where(inside[:, None], 0)
                shares = level_weights * (row_share * column_share).to(weights.dtype)[:, None]
                terms = (pixels.unflatten(1, (groups, -1)) * shares[..., None]).flatten(1)
                out = out.index_add(0, sample * anchors + anchor, terms)
    return out.unflatten(0, (batch, anchors))


@on_device
def npu_deformable_aggregation(features, shapes, starts, locations, weights):
    inputs = features, shapes, starts, locations, weights
    return _aggregate(*inputs, _check(*inputs))


@on_device
def npu_deformable_aggregation_backward(
    features, shapes, starts, locations, weights, grad, *totals
):
    seen = _check(features, shapes, starts, locations, weights)
    require(all(each.is_contiguous() for each in (grad, *totals)), "a gradient has strides")

    def aggregate(features, *samples):
        return _aggregate(features, shapes.clone(), starts.clone(), *samples, seen.clone())

    to_features, *to_samples = gradients(aggregate, (features, locations, weights), grad)
    totals[0].add_(to_features)
    for total, part in zip(totals[1:], to_samples, strict=True):
        total[seen] = part[seen]
    return totals
