"""The samples, forms and checks that the RoI ops share."""

from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.limits import MAX_BINS, check_values
from compat._ops._checks.settings import IntOrPair, int_pair
from compat._ops.rois.inputs import sample_coordinates, sample_maps
from compat.dispatch import Draw, Form, Samples

UPRIGHT = [[1, 1.3, 2.1, 14.2, 10.9], [0, -5.3, -3.4, 7.9, 19.1], [1, 6.7, 4.9, 8.2, 6.3]]
# A pixel coordinate is rounded to the working precision, which costs an epsilon for each pixel.
TOLERANCE = 32


def roi_samples(
    rois: list[list[float]], plain: tuple[Any, ...], other: tuple[Any, ...], grad: bool = False
) -> Samples:
    def make(draw: Draw, count: int, strided: bool) -> tuple[Any, ...]:
        boxes = torch.tensor(rois, dtype=torch.float64, device="cpu")[:count]
        return sample_maps(draw, strided=strided), sample_coordinates(draw, boxes, grad)

    return {
        "plain": lambda draw: (*make(draw, len(rois), False), (2, 3), 0.5, *plain),
        "empty": lambda draw: (*make(draw, 0, False), (2, 3), 0.5, *plain),
        "strided": lambda draw: (*make(draw, len(rois), True), (3, 2), 0.5, *other),
    }


def checked_bins(
    features: Tensor, rois: Tensor, size: IntOrPair, scale: float, name: str = "output_size"
) -> tuple[tuple[int, int], float]:
    size = int_pair(name, size, 1, MAX_BINS)
    check_values("the pooled features", rois.shape[0], features.shape[1], *size)
    return size, float(scale)


def roi_form(
    boxes: str = "boxes", others: str = "", cut: str = "rois Channels", picks: bool = False
) -> Form:
    given = f"features[batch Channels height width] images[rois] {boxes}[rois Columns] {others}"
    return Form(f"{given} -> [rois Channels Down Across]", cut=cut, positions=boxes, picks=picks)
