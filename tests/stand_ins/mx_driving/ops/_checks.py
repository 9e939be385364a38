"""What the kernels for mmcv's ops all require."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import require


def check_floats(*tensors, on_950=False):
    require(simulator.is_a2_or_later(), "this chip has no such kernel")
    require(on_950 or not simulator.is_950(), "the 950 has no such kernel")
    require(all(each.dtype == torch.float32 for each in tensors), "an input is not float32")
    require(all(each.numel() for each in tensors), "an input is empty")
