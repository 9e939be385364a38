"""Strided pools and their sites. The vendor has no pool, but its convolution's tables serve."""

from collections.abc import Iterator

from torch import Tensor

from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend.sparse._tables import (
    MOST_STRIDED_SIDE,
    unfit_strided,
)
from compat.backends.geometry import Geometry

LIMITS = (
    f"strided windows of up to 3 axes and sides of {MOST_STRIDED_SIDE}; "
    "no dilation or empty tensor; 2^30 output cells in a batch"
)


def window_declines(rows: Tensor, geometry: Geometry) -> Iterator[str]:
    yield from unfit_for("_C.npu_sparse_conv3d", rows, on_950=True)
    if geometry.kind == "submanifold":
        yield "the vendor's submanifold table comes only with a convolution"
    else:
        yield from unfit_strided(geometry)
