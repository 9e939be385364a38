"""Which of mx_driving's calls the installed release has, and for which chips."""

import json
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.devices import product_of
from compat.backends import Limit
from compat.backends.ascend._libraries import mx_driving

# Releases differ in which of these they build for the 950.
_KERNELS = {
    "_C.npu_bev_pool_v3": "BEVPoolV3",
    "_C.npu_bev_pool_v3_backward": "BEVPoolV3Grad",
    "assign_score_withk": "AssignScoreWithk",
    "deform_conv2d": "DeformableConv2d",
    "modulated_deform_conv2d": "DeformableConv2d",
    "furthest_point_sample_with_dist": "FurthestPointSamplingWithDist",
    "furthest_point_sampling": "FurthestPointSampling",
    "group_points": "GroupPoints",
    "knn": "Knn",
    "ops.boxes_overlap_bev.BoxesOverlapBev": "BoxesOverlapBev",
    "ops.sparse_functional.indice_inverse_conv": "SparseInverseConv3d",
    "points_in_boxes_all": "PointsInBoxAll",
    "radius": "Radius",
    "roi_align_rotated": "RoiAlignRotatedV2",
    "scatter_add": "ScatterAddV1",
    "scatter_max": "ScatterMaxV1",
    "scatter_mean": "ScatterMean",
    "voxelization": "DynamicVoxelization",
}
_LISTS_FOR_THE_950 = "packages/vendors/*/op_impl/ai_core/tbe/kernel/config/ascend950"


def has_recent_chip(*tensors: Tensor) -> bool:
    """Tell whether the first tensor is on a 910B, a 910C or a 950."""
    return product_of(tensors[0].device) is not None


RECENT_CHIP = Limit("a 910B, 910C or 950", has_recent_chip)
CHIP_BEFORE_THE_950 = Limit(
    "a 910B or 910C", lambda *tensors: product_of(tensors[0].device) in ("A2", "A3")
)


def missing_from_driving(
    call: str, device: torch.device, *, check_950: bool = True
) -> tuple[str, ...]:
    """Return the reason, if any, why the installed mx_driving cannot make a call on a device.

    Args:
        call: The function's dotted path within the package.
        device: The call's NPU.
        check_950: Whether releases differ in having its kernel for the 950.
    """
    if reasons := _missing_call(call):
        return reasons
    return _missing_on_the_950(call) if check_950 and product_of(device) == "A5" else ()


def declines_without(call: str, *, check_950: bool = True) -> Callable[..., tuple[str, ...]]:
    """Return the `declines` of a kernel that needs this one call of mx_driving's."""
    return lambda first, *_: missing_from_driving(call, first.device, check_950=check_950)


@outside_the_graph
def _missing_on_the_950(call: str) -> tuple[str, ...]:
    if _KERNELS[call] not in _built_for_the_950(mx_driving[""].__file__):
        return (f"this mx_driving has no {call} for the 950",)
    return ()


@cache
def _built_for_the_950(package_file: str) -> frozenset[str]:
    """Read the names of the kernels that this release has compiled for the 950."""
    lists = Path(package_file).parent.glob(f"{_LISTS_FOR_THE_950}/binary_info_config.json")
    return frozenset(kernel for path in lists for kernel in json.loads(path.read_text()))


@outside_the_graph
def _missing_call(call: str) -> tuple[str, ...]:
    try:
        attrgetter(call)(mx_driving[""])
    except AttributeError:
        return (f"this mx_driving has no {call}",)
    return ()
