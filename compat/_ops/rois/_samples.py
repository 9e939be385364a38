"""The samples, forms and tolerance that the RoI ops share."""

from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat.dispatch import Draw, Form, Samples

UPRIGHT_ROIS = [[1, 1.3, 2.1, 14.2, 10.9], [0, -5.3, -3.4, 7.9, 19.1], [1, 6.7, 4.9, 8.2, 6.3]]
# A pixel coordinate is rounded to the working precision, which costs an epsilon for each pixel.
BILINEAR_TOLERANCE = 32


def draw_maps(draw: Draw, channels: int = 4, strided: bool = False) -> Tensor:
    """Draw maps `[2, channels, 7, 9]`, whose channels lie last in memory if `strided`."""
    if strided:
        return draw.normal(2, 7, 9, channels).permute(0, 3, 1, 2)
    return draw.normal(2, channels, 7, 9)


def draw_coordinates(draw: Draw, values: Any, grad: bool = False) -> Tensor:
    """Return `values` in at least float32, as they are beside 16-bit maps under autocast."""
    values = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    return draw.floats(values, working_dtype(draw.dtype), grad)


def roi_samples(
    rois: list[list[float]], plain: tuple[Any, ...], other: tuple[Any, ...], grad: bool = False
) -> Samples:
    """Return an op's samples: maps, `rois`, a size and a scale, then `plain` or `other`."""

    def make(draw: Draw, count: int, strided: bool) -> tuple[Any, ...]:
        boxes = torch.tensor(rois, dtype=torch.float64, device="cpu")[:count]
        return draw_maps(draw, strided=strided), draw_coordinates(draw, boxes, grad)

    return {
        "plain": lambda draw: (*make(draw, len(rois), False), (2, 3), 0.5, *plain),
        "empty": lambda draw: (*make(draw, 0, False), (2, 3), 0.5, *plain),
        "strided": lambda draw: (*make(draw, len(rois), True), (3, 2), 0.5, *other),
    }


def roi_form(
    boxes: str = "boxes", others: str = "", cut: str = "rois Channels", picks: bool = False
) -> Form:
    """Return the form of an op that pools RoIs, whose kernel calls their coordinates `boxes`."""
    given = f"features[batch Channels height width] images[rois] {boxes}[rois Columns] {others}"
    signature = f"{given} -> [rois Channels Down Across]"
    return Form(signature, cut=cut, positions=boxes, picks=picks, samples="images")
