"""Samples a map at points on its own boxes.

`features` is `[batch, channels, height, width]`, and results have its dtype. Samples are bilinear.
One up to a pixel outside the map moves to its edge, and one beyond that is 0. Boxes get no
gradient.
"""

from typing import Any

from torch import Tensor

from compat._base.errors import BadValueError
from compat._base.precision import working_dtype
from compat._ops._checks.limits import MAX_BIN_SAMPLES
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_maps,
    check_same_device,
    check_shape,
)
from compat._ops.rois._samples import BILINEAR_TOLERANCE, draw_coordinates, draw_maps
from compat.dispatch import Draw, Form, Op

_rotated_feature_align = Op[Tensor](
    "rotated_feature_align",
    Form(
        "features[batch Channels height width] boxes[batch height width Columns] "
        "-> [batch Channels height width]",
        cut="batch Channels",
        positions="boxes",
    ),
)
_border_align = Op[Tensor](
    "border_align",
    Form(
        "features[batch In height width] boxes[batch boxes Columns] -> [batch Out boxes Sides]",
        cut="boxes batch",
        positions="boxes",
        picks=True,
    ),
)


def _sample(draw: Draw, strided: bool, *shape: int) -> tuple[Any, ...]:
    return draw_maps(draw, 8, strided), draw_coordinates(draw, draw.raw_normal(*shape) * 3 + 4)


@_rotated_feature_align.define(
    {
        "centres": lambda draw: (*_sample(draw, False, 2, 7, 9, 5), 0.5, 1),
        "corners": lambda draw: (*_sample(draw, True, 2, 7, 9, 5), 0.5, 5),
    },
    tolerance=BILINEAR_TOLERANCE,
)
def rotated_feature_align(features: Tensor, boxes: Tensor, scale: float, points: int) -> Tensor:
    """Add to each pixel the sample at its box's centre, and with 5 `points` those at its corners.

    `boxes` is `[batch, height, width, 5]`, or that with its first axes flattened. A box is (y, x,
    w, h, radians): y comes first, as in mmcv. `scale` takes it to the map's pixels. The result has
    the features' shape.
    """
    check_maps("features", features)
    check_floating("best_rbboxes", boxes)
    batch, _, height, width = features.shape
    # Models pass the boxes as a grid, or as a list for each image or for the whole batch.
    if boxes.shape not in ((batch, height * width, 5), (batch * height * width, 5)):
        check_shape("best_rbboxes", boxes, batch, height, width, 5)
    check_same_device(features=features, best_rbboxes=boxes)
    if points not in (1, 5):
        raise BadValueError(f"points must be 1 or 5, not {points!r}")
    boxes = boxes.detach().to(working_dtype(features.dtype)).reshape(batch, height, width, 5)
    return _rotated_feature_align.dispatch(features, boxes, float(scale), int(points))


@_border_align.define(
    {
        "plain": lambda draw: (*_sample(draw, False, 2, 5, 4), 3),
        "empty": lambda draw: (*_sample(draw, False, 2, 0, 4), 3),
        "strided": lambda draw: (*_sample(draw, True, 2, 3, 4), 1),
    },
    tolerance=BILINEAR_TOLERANCE,
)
def border_align(features: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    """Return the largest of `pool_size + 1` samples along each side of each box.

    `boxes` is `[batch, boxes, 4]` of (x1, y1, x2, y2) in the map's pixels. The result is
    `[batch, channels / 4, boxes, 4]`, for the top, left, bottom and right sides. Each of those
    reads its own quarter of the channels.
    """
    check_maps("input", features)
    if features.shape[1] % 4:
        raise BadValueError(f"input must have a multiple of 4 channels, not {features.shape[1]}")
    check_floats("boxes", boxes, features.shape[0], "count", 4)
    check_same_device(input=features, boxes=boxes)
    boxes = boxes.detach().to(working_dtype(features.dtype))
    pool_size = whole_number("pool_size", pool_size, 1, MAX_BIN_SAMPLES)
    return _border_align.dispatch(features, boxes, pool_size)
