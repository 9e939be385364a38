"""Stands for torch_npu in a program for Ascend that runs elsewhere. It has none of the kernels."""

import sys
from types import ModuleType
from typing import Any

import torch

from compat.migration._run._arguments import on_target
from compat.migration._run._own_code import caller_is_the_program

npu = sys.modules["torch_npu.npu"] = sys.modules["torch.npu"]
_real_device = torch.device


class _AnyDevice(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _real_device)

    def __call__(cls, type: Any, index: int | None = None) -> torch.device:
        return _real_device(on_target(type if index is None else f"{type}:{index}"))


class _Torch(ModuleType):
    """The class of the `torch` module, through which the program's `torch.device` takes "npu".

    Only the program gets that one, since pickle and torch's own code need the real class.
    """

    @property
    def device(self) -> type:
        return _device if caller_is_the_program() else _real_device


_device = _AnyDevice("device", (), {})
torch.__class__ = _Torch
