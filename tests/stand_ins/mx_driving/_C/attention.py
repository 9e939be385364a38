"""Multi-scale deformable attention."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import gradients, on_device, require


@on_device
def multi_scale_deformable_attn(value, shapes, starts, locations, weights):
    has_forward = simulator.is_a2_or_later() or "310P" in simulator.chip_name()
    require(has_forward, "this chip has no such kernel")
    require(value.dtype in (torch.float32, torch.float16), f"value is {value.dtype}")
    require(locations.dtype == weights.dtype == value.dtype, "the three inputs differ in dtype")
    require(shapes.dtype == starts.dtype == torch.int32, "the tables must be int32")
    require(value.dim() == 4 and weights.dim() == 5, "value needs 4 axes, and the weights 5")
    batch, rows, heads, width = value.shape
    levels, points = weights.shape[3:]
    require(locations.shape == (*weights.shape, 2), "locations and weights differ in shape")
    require(weights.shape[0:3:2] == (batch, heads), "value and weights differ in batch or heads")
    require(shapes.dim() == 2 and shapes.shape[1] == 2, f"shapes has shape {shapes.shape}")
    require(starts.shape == shapes.shape[:1], "the two tables differ in length")
    require(len(shapes) <= levels, "the tables have more levels than the weights")
    require(width <= 256 and width % 8 == 0, f"D must be a multiple of 8 up to 256, not {width}")
    require(levels * points <= 64, f"L * P is {levels * points}, over 64")
    require(heads <= 8, f"H is {heads}, over 8")
    require(
        (starts >= 0).all() and (starts + shapes.prod(1) <= rows).all(), "a level is past value"
    )
    return _attend(value, shapes, starts, locations, weights)


@on_device
def multi_scale_deformable_attn_backward(value, shapes, starts, locations, weights, grad):
    require(simulator.is_a2_or_later(), "this chip has no such kernel")

    def attend(value, locations, weights):
        return _attend(value, shapes.clone(), starts.clone(), locations, weights)

    return gradients(attend, (value, locations, weights), grad)


def _attend(value, shapes, starts, locations, weights):
    batch = torch.arange(value.shape[0])[:, None, None, None]
    head = torch.arange(value.shape[2])[:, None]
    wide, out = value.float(), 0
    for level, (height, width) in enumerate(shapes.tolist()):
        x = locations[:, :, :, level, :, 0].float() * width - 0.5
        y = locations[:, :, :, level, :, 1].float() * height - 0.5
        near = (x > -1) & (x < width) & (y > -1) & (y < height)
        x, y = torch.where(near, x, -2), torch.where(near, y, -2)
        left, top = x.detach().floor(), y.detach().floor()
        for row, row_share in ((top, top + 1 - y), (top + 1, y - top)):
            for column, column_share in ((left, left + 1 - x), (left + 1, x - left)):
                inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
                place = torch.where(inside, starts[level] + row.long() * width + column.long(), 0)
                share = torch.where(inside, row_share, 0) * torch.where(inside, column_share, 0)
                sample = torch.where(inside[..., None], wide[batch, place, head], 0)
                out = out + (sample * (share * weights[:, :, :, level].float())[..., None]).sum(3)
    return out.flatten(2).to(value.dtype)
