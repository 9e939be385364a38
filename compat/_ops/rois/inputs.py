"""Checks the inputs of the ops that pool RoIs, and dispatches them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.errors import BadValueError
from compat._base.fault_messages import bad_image
from compat._base.precision import widen, working_dtype
from compat._ops._checks.limits import MAX_BINS, check_values
from compat._ops._checks.settings import IntOrPair, int_pair
from compat._ops._checks.tensors import check_floats, check_maps, check_same_device
from compat.dispatch import Op


def checked_bins(
    features: Tensor, rois: Tensor, size: IntOrPair, scale: float, name: str = "output_size"
) -> tuple[tuple[int, int], float]:
    """Return the checked (rows, columns) of an RoI's bins, and the scale as a float."""
    size = int_pair(name, size, 1, MAX_BINS)
    check_values("the pooled features", rois.shape[0], features.shape[1], *size)
    return size, float(scale)


def split_rois(
    features: Tensor, rois: Tensor, columns: int, names: tuple[str, str] = ("input", "rois")
) -> tuple[Tensor, Tensor]:
    """Return each RoI's image, and its other columns in the features' working dtype.

    The images are checked and int64; or, where the device will check them, still floats.
    `pool_rois` takes either.
    """
    check_maps(names[0], features)
    check_floats(names[1], rois, "count", columns)
    check_same_device(**{names[0]: features, names[1]: rois})
    images = rois.detach()[:, 0]
    # Empty maps have no image to stand in for a bad one, or no result to show the fault in.
    if not defers(rois) or (features.numel() == 0 and rois.shape[0] > 0):
        images = _checked_images(images, features.shape[0], names[1])
    return images, rois[:, 1:].to(working_dtype(features.dtype))


def pool_rois(op: Op[Tensor], features: Tensor, images: Tensor, *others: Any) -> Tensor:
    """Dispatch an op on what `split_rois` gave, with a guard if the images are unchecked."""
    guard = partial(_guard_images, op.name) if images.is_floating_point() else None
    return op.dispatch(features, images, *others, guard=guard)


def _guard_images(
    op: str, run: Callable[..., Tensor], features: Tensor, images: Tensor, *others: Any
) -> Tensor:
    """Pool an RoI whose image does not exist from the first one, and then make it NaN."""
    images = widen(images)
    lost = flag_invalid((images >= 0) & (images < features.shape[0]), bad_image(op))
    pooled = run(features, torch.where(lost, 0, images).long(), *others)
    return torch.where(lost.view(-1, 1, 1, 1), torch.nan, pooled)


@library_op(
    "checked_roi_images",
    fake=lambda images: images.new_empty(images.shape, dtype=torch.int64),
    in_onnx=lambda images: images.long(),
)
def _checked_images(images: Tensor, batch: int, name: str) -> Tensor:
    """Return the RoIs' images as int64, once all are known to lie in the batch.

    It reads values, so it is a `torch.library` op: compiled and exported programs check their RoIs
    too.
    """
    wide = images.to(working_dtype(images.dtype))
    exists = (wide >= 0) & (wide < batch)
    if not exists.all():
        row = exists.tolist().index(False)
        raise BadValueError(
            f"{name}[{row}] names image {images[row].item():g} of a batch of {batch}"
        )
    return images.to(torch.int64, memory_format=torch.contiguous_format)
