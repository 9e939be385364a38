"""`torch.npu.amp`: torch's own autocast helpers, bound to the device."""

import torch


def autocast(enabled=True, dtype=torch.float16, cache_enabled=True):
    return torch.autocast("npu", dtype, enabled, cache_enabled)


def custom_fwd(fwd=None, *, cast_inputs=None):
    return torch.amp.custom_fwd(fwd, device_type="npu", cast_inputs=cast_inputs)


def custom_bwd(bwd):
    return torch.amp.custom_bwd(bwd, device_type="npu")
