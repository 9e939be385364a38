"""A stand-in for torch_npu: importing it makes a simulated "npu" device, for good."""

# ruff: noqa: E402


def _autoload():
    """torch's entry point. It comes first, as `import torch` below may already ask for it."""


import torch

from . import _calls, _device, npu, simulator
from ._calls.dtypes import float4_e2m1fn_x2, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

__version__ = "2.13.0+simulated"
__all__ = ["float4_e2m1fn_x2", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "npu", "simulator"]

_device.create(npu)
globals().update({name: getattr(torch.ops.npu, name) for name in _calls.SCHEMAS})
