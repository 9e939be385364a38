"""What mx_driving's calls for mmcv's ops have in common."""

import json
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.compiling import outside_the_graph
from compat._base.devices import product_of
from compat.backends._shared.layout import guarded
from compat.backends.ascend._libraries import mx_driving, unfit

# Releases differ in which of these they build for the 950.
_KERNELS = {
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
    "roi_align_rotated": "RoiAlignRotatedV2",
    "scatter_max": "ScatterMaxV1",
    "voxelization": "DynamicVoxelization",
}
_LISTS_FOR_THE_950 = "packages/vendors/*/op_impl/ai_core/tbe/kernel/config/ascend950"


def unfit_for(call: str, *args: Any, on_950: bool = False) -> Iterator[str]:
    """The reasons that hold for any call. `on_950` is for one that every release has there."""
    yield from unfit(*args)
    yield from _lacking(call)
    product = product_of(args[0].device)
    if product is None:
        yield f"mx_driving has no {call} for this chip"
    elif product == "A5" and not on_950:
        yield from _lacking_on_the_950(call)


def past_32_bits(*sizes: int) -> Iterator[str]:
    """The reason not to give a kernel tensors with these numbers of values."""
    if max(sizes) >= 2**31:
        yield "a tensor is too large for 32-bit offsets"


@outside_the_graph
def _lacking_on_the_950(call: str) -> tuple[str, ...]:
    if call not in _KERNELS:
        return (f"{call} is used on the 910B and 910C only",)
    if _KERNELS[call] not in _built_for_the_950(mx_driving[""].__file__):
        return (f"this mx_driving has no {call} for the 950",)
    return ()


@cache
def _built_for_the_950(package_file: str) -> frozenset[str]:
    lists = Path(package_file).parent.glob(f"{_LISTS_FOR_THE_950}/binary_info_config.json")
    return frozenset(kernel for path in lists for kernel in json.loads(path.read_text()))


@outside_the_graph
def _lacking(call: str) -> tuple[str, ...]:
    try:
        attrgetter(call)(mx_driving[""])
    except AttributeError:
        return (f"this mx_driving has no {call}",)
    return ()


def first_order(tensor: Tensor) -> Tensor:
    """An input for a call that would silently drop a second derivative. This makes it raise."""
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return tensor
    return guarded(_FirstOrder.apply(tensor))  # type: ignore[no-untyped-call]


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad
