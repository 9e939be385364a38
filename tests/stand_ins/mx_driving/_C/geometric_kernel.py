"""Geometric kernel attention. Forward drops a coordinate's fraction, and backward rounds it."""

import torch
from torch_npu._calls.kernel import gradients, on_device, require

from ..ops._checks import check_floats

BACKWARD_FLOATS = (192 - 10) * 1024 // 4


def _in_eights(size):
    return -(-size // 8) * 8


def _attend(value, shapes, starts, pixels, weights):
    require(shapes.dtype == starts.dtype == torch.int32, "the tables must be int32")
    require(pixels.shape == (*weights.shape, 2), "locations and weights differ in shape")
    require(weights.shape[0:4:2] == value.shape[0:4:2], "value and weights differ in shape")
    require(shapes.shape == (*starts.shape, 2) == (weights.shape[3], 2), "the tables' shapes")
    require(((starts >= 0) & (starts + shapes.prod(1) <= value.shape[1])).all(), "a level")
    require((pixels.abs() < 2**31).all(), "a coordinate does not fit int32")
    batch = torch.arange(value.shape[0])[:, None, None, None]
    head, out = torch.arange(value.shape[2])[:, None], 0
    for level, (height, width) in enumerate(shapes.tolist()):
        x, y = pixels[:, :, :, level].long().unbind(-1)
        place = starts[level] + y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
        out = out + (value[batch, place, head] * weights[:, :, :, level, :, None]).sum(3)
    return out.flatten(2)


@on_device
def geometric_kernel_attention_forward(value, shapes, starts, locations, weights, output):
    check_floats(value, locations, weights, output)
    tasks = weights.shape[:3].numel()
    require(tasks % 8 == 0, f"{tasks} tasks run as {_in_eights(tasks)}, and write past the output")
    output.add_(_attend(value, shapes, starts, locations.trunc(), weights))


@on_device
def geometric_kernel_attention_backward(value, shapes, starts, locations, weights, grad):
    inputs = value.float(), weights.float()
    check_floats(*inputs)
    (_, _, heads, levels, points), depth = weights.shape, value.shape[3]
    require(depth % 8 == 0, f"embed_dims must be a multiple of 8, but is {depth}")
    require(depth <= 64, "one vector instruction sums a head, and has 64 lanes")
    samples = heads * levels * _in_eights(points)
    require(samples < 256, "one vector instruction repeats 255 times at most")
    held = 5 * _in_eights(levels) + 8 + (3 * depth + 10) * samples + heads * depth
    require(held <= BACKWARD_FLOATS, "a query does not fit the core")

    def attend(value, weights):
        tables = shapes.int().clone(), starts.int().clone()
        return _attend(value, *tables, locations.float().round(), weights)

    return tuple(each.to(value.dtype) for each in gradients(attend, inputs, grad.float()))
