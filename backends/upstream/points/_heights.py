"""Makes mmcv's test of a point's height exact.

It finds a 3D box's top and bottom from the middle, which rounds, and takes a NaN for inside.
"""

import torch
from torch import Tensor

_Z, _HEIGHT = 2, 5


def with_whole_heights(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return copies in which each height is the number of the boxes' faces at or below it.

    That keeps each point between the same faces, and mmcv's sums of such numbers are exact.
    """
    points, boxes = (
        tensor.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        for tensor in (points, boxes)
    )
    count, bottoms = boxes.shape[1], boxes[..., _Z]
    # A box holds its top face, so it ends at the next number.
    ends = (bottoms + boxes[..., _HEIGHT]).nextafter(bottoms.new_full((), torch.inf))
    faces = torch.cat([bottoms, ends], 1).nan_to_num(-torch.inf, torch.inf, -torch.inf)
    heights = torch.cat([faces, points[..., _Z]], 1)
    levels = torch.searchsorted(faces.sort().values, heights, right=True, out_int32=True)
    boxes[..., _Z] = levels[:, :count]
    boxes[..., _HEIGHT] = levels[:, count : 2 * count] - levels[:, :count] - 1
    points[..., _Z] = levels[:, 2 * count :]
    return points, boxes
