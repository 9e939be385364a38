"""The checks and the sample inputs that the sampling ops share."""

from typing import Any

import torch
from torch import Tensor

from compat._ops.checks import check_floats, check_maps, check_same_device
from compat.backends._library import library_op
from compat.backends._precision import working_dtype
from compat.dispatch import Draw


def split_rois(
    features: Tensor, rois: Tensor, columns: int, names: tuple[str, str] = ("input", "rois")
) -> tuple[Tensor, Tensor]:
    """Each RoI's image, as int64, and its other columns in the features' working dtype."""
    check_maps(names[0], features)
    check_floats(names[1], rois, "count", columns)
    check_same_device(**{names[0]: features, names[1]: rois})
    images = _checked_images(rois.detach()[:, 0], features.shape[0], names[1])
    return images, rois[:, 1:].to(working_dtype(features.dtype))


@library_op(
    "checked_roi_images", fake=lambda images, *_: images.new_empty(images.shape, dtype=torch.int64)
)
def _checked_images(images: Tensor, batch: int, name: str) -> Tensor:
    """It reads values, so it is an op: compiled and exported programs check their RoIs too."""
    wide = images.to(working_dtype(images.dtype))
    exists = (wide >= 0) & (wide < batch)
    if not exists.all():
        row = exists.tolist().index(False)
        raise ValueError(f"{name}[{row}] names image {images[row].item():g} of a batch of {batch}")
    return images.to(torch.int64, memory_format=torch.contiguous_format)


def sample_maps(draw: Draw, channels: int = 4, strided: bool = False) -> Tensor:
    if strided:
        return draw.normal(2, 7, 9, channels).permute(0, 3, 1, 2)
    return draw.normal(2, channels, 7, 9)


def sample_coordinates(draw: Draw, values: Any, grad: bool = False) -> Tensor:
    """At least float32, as beside 16-bit features under autocast."""
    values = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    return draw.floats(values, working_dtype(draw.dtype), grad)
