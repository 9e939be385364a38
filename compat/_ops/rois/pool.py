"""Pools each bin of an RoI whole: its largest pixel, or the exact mean.

RoIs are (image, x1, y1, x2, y2). The other arguments and the result are as in the module `align`.
"""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois._samples import BILINEAR_TOLERANCE, UPRIGHT_ROIS, roi_form, roi_samples
from compat._ops.rois.inputs import checked_bins, pool_rois, split_rois
from compat.dispatch import Op

_roi_pool = Op[Tensor]("roi_pool", roi_form(picks=True))
_prroi_pool = Op[Tensor]("prroi_pool", roi_form())


@_roi_pool.define(roi_samples(UPRIGHT_ROIS, (), ()))
def roi_pool(features: Tensor, rois: Tensor, size: IntOrPair, scale: float) -> Tensor:
    """Return the largest pixel that each bin touches, or 0. An RoI includes pixel (x2, y2)."""
    images, boxes = split_rois(features, rois, 5)
    return pool_rois(
        _roi_pool, features, images, boxes.detach(), *checked_bins(features, rois, size, scale)
    )


@_prroi_pool.define(roi_samples(UPRIGHT_ROIS, (), (), grad=True), tolerance=BILINEAR_TOLERANCE)
def prroi_pool(features: Tensor, rois: Tensor, size: IntOrPair, scale: float) -> Tensor:
    """Return the exact mean over each bin of the interpolated map, which zeros surround.

    The RoIs get a gradient too.
    """
    images, boxes = split_rois(features, rois, 5, ("features", "rois"))
    return pool_rois(
        _prroi_pool, features, images, boxes, *checked_bins(features, rois, size, scale)
    )
