"""What tests use to steer and observe the simulated device. The real torch_npu has no such module.

Its state belongs to the process and not to a thread, because backward runs on the device's thread.
"""

import os
import re
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

FAULT_FACTOR = 1.05
CALLS = (
    "npu_rotary_mul",
    "npu_rms_norm",
    "npu_fusion_attention",
    "npu_fusion_attention_grad",
    "npu_gelu",
    "npu_geglu",
    "npu_fast_gelu",
    "npu_swiglu",
    "npu_quantize",
    "npu_dynamic_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_mx_quant_with_dual_axis",
    "npu_quant_matmul",
    "npu_grouped_matmul",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
    "npu_roi_align",
    "npu_roi_alignbk",
    "indice_subm_conv",
    "indice_conv",
    "indice_inverse_conv",
    "multi_scale_deformable_attn",
    "deformable_aggregation",
    "geometric_kernel_attention",
    "deform_conv2d",
    "modulated_deform_conv2d",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "furthest_point_sampling",
    "group_points",
    "roi_align_rotated",
    "three_interpolate",
    "assign_score_withk",
    "boxes_overlap_bev",
    "furthest_point_sample_with_dist",
    "knn",
    "points_in_boxes_all",
    "radius",
    "sigmoid_focal_loss",
    "voxelization",
    "bev_pool",
    "bev_pool_v3",
)


@dataclass(eq=False)
class Watch:
    """What happened on the device. The last four leave out what vendor calls do inside."""

    vendor: Counter = field(default_factory=Counter)
    vendor_backward: Counter = field(default_factory=Counter)
    aten: Counter = field(default_factory=Counter)
    ai_cpu: Counter = field(default_factory=Counter)  # Those of `aten` that run on the AI CPU.
    waits: int = 0
    uploads: int = 0


class _Thread(threading.local):
    in_vendor_call = False


def _checked_fault(name, direction="forward"):
    # A misspelt fault would let a test pass without testing anything.
    if name not in CALLS or direction not in ("forward", "backward"):
        raise ValueError(f"no such fault: {name}:{direction}")
    return name, direction


_chips = [os.environ.get("SIMULATED_NPU") or "Ascend910B1"]
_faults = [
    _checked_fault(*entry.strip().split(":"))
    for entry in os.environ.get("SIMULATED_NPU_FAULTS", "").split(",")
    if entry.strip()
]
_watches = []
_deaths = []
_thread = _Thread()


@contextmanager
def _added(stack, item):
    stack.append(item)
    try:
        yield item
    finally:
        stack.pop()


def chip(name):
    """Makes the device that chip, such as "Ascend910_9391" or "Ascend950PR_9599"."""
    return _added(_chips, name)


def watch():
    """Gives a `Watch` that counts until the block ends."""
    return _added(_watches, Watch())


def fault(name, direction="forward"):
    """Makes a vendor call silently 5% wrong, in "forward" alone or in "backward" alone."""
    return _added(_faults, _checked_fault(name, direction))


def dead_queue():
    """Drops every op in silence, as torch_npu's queue does after an error. Results hold zeros."""
    return _added(_deaths, True)


# The rest is for the stand-ins.


def is_dead():
    return bool(_deaths)


def chip_name():
    return _chips[-1]


def is_950():
    return chip_name().startswith(("Ascend950", "Ascend910_95"))


def is_a2_or_later():
    return is_950() or re.match(r"Ascend910(B\d|_93)", chip_name()) is not None


def is_faulty(name, direction="forward"):
    return (name, direction) in _faults


def skewed(tensor, name, direction):
    """The tensor, made wrong if that fault is on."""
    if tensor is None or not is_faulty(name, direction):
        return tensor
    return (tensor * FAULT_FACTOR).to(tensor.dtype)


def count_vendor(name, direction="forward"):
    for each in _watches:
        (each.vendor if direction == "forward" else each.vendor_backward)[name] += 1


def count_aten(name, waits, uploads, on_ai_cpu=False):
    if not _thread.in_vendor_call:
        for each in _watches:
            each.aten.update([name] if name else [])
            each.ai_cpu.update([name] if on_ai_cpu else [])
            each.waits += waits
            each.uploads += uploads


@contextmanager
def vendor_call(name, direction="forward"):
    count_vendor(name, direction)
    before, _thread.in_vendor_call = _thread.in_vendor_call, True
    try:
        yield
    finally:
        _thread.in_vendor_call = before
