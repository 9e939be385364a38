"""Reads torch's switches for TF32 and hf32, which keep 10 bits of each float32 factor.

Each function serves as a kernel's `uses_tf32`, so it takes and ignores the other arguments.
"""

from typing import Any

import torch
from torch import Tensor


def in_matmuls(first: Tensor, *_: Any) -> bool:
    """Tell whether torch's matmuls round their factors on this tensor's device."""
    if first.device.type == "npu":
        return bool(torch.get_device_module("npu").matmul.allow_hf32)
    matmul = torch.backends.cuda.matmul
    return first.device.type == "cuda" and _is_on(matmul, matmul)


def in_convolutions(first: Tensor, *_: Any) -> bool:
    """Tell whether torch's convolutions, and mx_driving's, round their factors on that device."""
    if first.device.type == "npu":
        return bool(torch.get_device_module("npu").conv.allow_hf32)
    cudnn = torch.backends.cudnn
    return first.device.type == "cuda" and _is_on(getattr(cudnn, "conv", None), cudnn)


def _is_on(newer: Any, older: Any) -> bool:
    # Once the newer switch has been set, reading the older one raises.
    chosen = getattr(newer, "fp32_precision", None)
    return bool(older.allow_tf32 if chosen is None else chosen == "tf32")
