"""`torch.npu.amp`: torch's own autocast helpers, bound to the device."""

from functools import partialmethod

import torch


class GradScaler(torch.amp.GradScaler):
    __init__ = partialmethod(torch.amp.GradScaler.__init__, "npu")


def autocast(enabled=True, dtype=torch.float16, cache_enabled=True):
    return torch.autocast("npu", dtype, enabled, cache_enabled)


def custom_fwd(fwd=None, *, cast_inputs=None):
    return torch.amp.custom_fwd(fwd, device_type="npu", cast_inputs=cast_inputs)


def custom_bwd(bwd):
    return torch.amp.custom_bwd(bwd, device_type="npu")
