"""The training targets of CenterPoint's head: a heatmap of Gaussians, and a row for each box.

Nothing here waits for the device, and no gradient flows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._base.padding import pad
from compat._base.precision import widen
from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import positive_length, whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape

_PIXELS_AT_ONCE = 2**22
_FAR = 2**30  # It keeps a wild centre or radius within int32.


class CentreTargets(NamedTuple):
    """The targets of the first `most` boxes. The last three are padded with zeros to `most` rows.

    Attributes:
        centres: Each box's pixel (x, y), as int32 `[boxes, 2]`.
        radii: The radius of each box's Gaussian in pixels, as int32 `[boxes]`.
        mask: uint8 flags of the boxes that have an area and lie on the map.
        pixels: Their places in the flattened map, as int64.
        rows: Their offsets in the pixel, z, sizes, the yaw's sine and cosine, and further columns.
    """

    centres: Tensor
    radii: Tensor
    mask: Tensor
    pixels: Tensor
    rows: Tensor


def centre_targets(
    boxes: Tensor,
    *,
    origin: Sequence[float],
    voxel_size: Sequence[float],
    stride: int,
    map_size: Sequence[int],
    overlap: float,
    min_radius: int,
    log_sizes: bool,
    cosine_first: bool,
    most: int,
) -> CentreTargets:
    """Return the targets of boxes `[boxes, 7 or more]` of (x, y, z, dx, dy, dz, yaw, ...).

    The three sequences start with x and y. A pixel is `stride` voxels a side. A centre's pixel is
    rounded towards 0, so the first row and column also take what lies up to a pixel before them.
    """
    refuse_onnx("assignment of targets")
    check_floats("boxes", boxes, "boxes", "columns")
    if boxes.shape[1] < 7:
        raise ValueError(f"boxes must have at least 7 columns, not {boxes.shape[1]}")
    if min(map(len, (origin, voxel_size, map_size))) < 2:
        raise ValueError("pc_range, voxel_size and feature_map_size must each start with x and y")
    if not 0 <= overlap <= 1:
        raise ValueError(f"gaussian_overlap must be from 0 to 1, not {overlap}")
    width, height = (whole_number("feature_map_size", side) for side in map_size[:2])
    stride, most = whole_number("out_size_factor", stride), whole_number("max_objs", most, 0)
    min_radius = whole_number("min_radius", min_radius, 0, _FAR)

    values = widen(boxes.detach()[:most])
    sides = [positive_length("voxel_size", side) for side in voxel_size[:2]]
    # Tensors, since a GPU multiplies by a number's reciprocal and so moves a centre off its edge.
    start, cell, step = values.new_tensor([[*map(float, origin[:2])], sides, [stride, stride]])
    places, sizes = (values[:, :2] - start) / cell / step, values[:, 3:5] / cell / step
    whole = places.trunc()
    fits = ((sizes > 0) & (whole >= 0)).all(1) & (whole[:, 0] < width) & (whole[:, 1] < height)
    centres = whole.nan_to_num(-1).clamp(-_FAR, _FAR).int()
    radii = _radii(sizes, overlap).nan_to_num(0).clamp(min_radius, _FAR).int()

    extents, yaw = values[:, 3:6], values[:, 6:7]
    turns = (yaw.cos(), yaw.sin()) if cosine_first else (yaw.sin(), yaw.cos())
    extents = extents.log() if log_sizes else extents
    rows = torch.cat([places - whole, values[:, 2:3], extents, *turns, values[:, 7:]], 1)
    pixels = centres[:, 1].long() * width + centres[:, 0]
    spare = most - len(values)
    return CentreTargets(
        centres,
        radii,
        pad(fits.to(torch.uint8), (0, spare)),
        pad(pixels.masked_fill(~fits, 0), (0, spare)),
        pad(rows.masked_fill(~fits[:, None], 0), (0, 0, 0, spare)).to(boxes.dtype),
    )


def _radii(sizes: Tensor, overlap: float) -> Tensor:
    """Return CornerNet's radii, whose three roots all divide by 2. Trained models expect that."""
    total, area = sizes.sum(1), sizes[:, 0] * sizes[:, 1]
    quadratics = [
        (1, total, area * ((1 - overlap) / (1 + overlap))),
        (4, 2 * total, area * (1 - overlap)),
        (4 * overlap, -2 * overlap * total, area * (overlap - 1)),
    ]
    return torch.stack([(b + (b * b - 4 * c * a).sqrt()) / 2 for a, b, c in quadratics]).amin(0)


def draw_gaussians(
    mask: Tensor,
    class_ids: Tensor,
    centres: Tensor,
    radii: Tensor,
    map_size: Sequence[int],
    classes: int,
) -> Tensor:
    """Return the largest of each class's Gaussians, as float32 `[classes, height, width]`.

    `centres` is `[2, boxes]` of x and y, `radii` is `[boxes]`, and `map_size` is (width, height).
    `mask` and `class_ids` may be longer. Ids count from 1, and a box with any other is not drawn.
    A Gaussian is 1 at its centre and fills a square of `2 * radius + 1` pixels, which is 6 sigmas.
    """
    for name, tensor in (("center_int", centres), ("radius", radii), ("cur_class_id", class_ids)):
        check_integer(name, tensor)
    check_shape("center_int", centres, 2, "boxes")
    count = centres.shape[1]
    refuse_onnx("assignment of targets")
    for name, tensor in (("mask", mask), ("cur_class_id", class_ids), ("radius", radii)):
        check_shape(name, tensor, "boxes")
        if len(tensor) < count:
            raise ValueError(f"{name} has {len(tensor)} entries, but there are {count} boxes")
    check_same_device(mask=mask, cur_class_id=class_ids, center_int=centres, radius=radii)
    width, height = (whole_number("feature_map_size", side) for side in map_size[:2])
    classes = whole_number("num_classes", classes)
    check_values("the heatmap", classes, height, width)

    planes, radii = class_ids[:count].long() - 1, radii[:count]
    drawn = (mask[:count] != 0) & (planes >= 0) & (planes < classes)
    across = _bells(centres[0], radii, width) * drawn[:, None]
    down = _bells(centres[1], radii, height)
    heatmap = across.new_zeros(classes, height, width)
    at_once = max(1, _PIXELS_AT_ONCE // (height * width))
    for start in range(0, count, at_once):
        part = slice(start, start + at_once)
        peaks = down[part, :, None] * across[part, None]
        owners = planes[part, None, None].clamp(0, classes - 1).expand_as(peaks)
        heatmap.scatter_reduce_(0, owners, peaks, "amax")
    return heatmap


def _bells(centres: Tensor, radii: Tensor, length: int) -> Tensor:
    """Return each Gaussian's factor along one axis of the map, as `[boxes, length]`."""
    offsets = (torch.arange(length, device=centres.device) - centres[:, None]).float()
    reach = radii[:, None].float()
    sigmas = (2 * reach + 1) / 6
    return (-0.5 * (offsets / sigmas).square()).exp() * (offsets.abs() <= reach)
