"""mx_driving's patches of mmcv."""

from collections.abc import Callable
from typing import Any

import torch

from compat.mx_driving.patcher._kinds import AtomicPatch, BasePatch, Options
from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = [
    "DDP",
    "DeformConv",
    "ModulatedDeformConv",
    "MultiScaleDeformableAttention",
    "OptimizerHooks",
    "SigmoidFocalLoss",
    "SparseConv3D",
    "Stream",
    "Voxelization",
]


class MultiScaleDeformableAttention(
    VendorsPatch, name="multi_scale_deformable_attention", legacy_name="msda"
):
    """The group that swaps in the NPU's deformable attention, and does nothing here."""


class DeformConv(VendorsPatch, name="deform_conv", legacy_name="dc"):
    """The group that swaps in the NPU's deformable convolution, and does nothing here."""


class ModulatedDeformConv(VendorsPatch, name="modulated_deform_conv", legacy_name="mdc"):
    """The group that swaps in the NPU's modulated deformable convolution, and does nothing here."""


class SparseConv3D(VendorsPatch, name="spconv3d"):
    """The group that swaps in the NPU's sparse convolution, and does nothing here."""


class Voxelization(VendorsPatch, name="voxelization"):
    """The group that swaps in the NPU's voxelisation, and does nothing here."""


class SigmoidFocalLoss(VendorsPatch, name="sigmoid_focal_loss"):
    """The group that swaps in the NPU's focal loss, and does nothing here."""


class DDP(VendorsPatch, name="ddp"):
    """The group that swaps in the NPU's distributed wrapper, and does nothing here."""


class OptimizerHooks(VendorsPatch, name="optimizer_hooks"):
    """The group that swaps in the NPU's clipping of gradients, and does nothing here."""


class Stream(VendorsPatch, name="stream"):
    """The group that lets mmcv 1.x name a GPU by its number when it asks torch for a stream."""

    @classmethod
    def patches(cls, options: Options = None) -> list[BasePatch]:
        """Return the one patch."""
        return [AtomicPatch("mmcv.parallel._functions._get_stream", target_wrapper=_taking_numbers)]


def _taking_numbers(get_stream: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda gpu: get_stream(torch.device("cuda", gpu) if isinstance(gpu, int) else gpu)
