"""Stands for torch_npu in a program for Ascend that runs elsewhere.

It has the functions of `compat.torch_npu`, and calls the chosen device an NPU.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from compat.migration._run._arguments import on_target
from compat.migration._run._own_code import caller_is_the_program

npu = sys.modules["torch_npu.npu"] = sys.modules["torch.npu"]
sys.modules["torch_npu.npu.amp"] = torch.cuda.amp
sys.modules["torch_npu.npu.amp.autocast_mode"] = torch.cuda.amp.autocast_mode
__version__ = torch.__version__.partition("+")[0]  # The vendor numbers its releases as torch does.
_real_device = torch.device


def __getattr__(name: str) -> Any:
    """Give one of the facade's names. They load the ops, which many programs never call."""
    if name == "profiler":
        return import_module("torch_npu.profiler")
    if not name.startswith("_"):
        facade = import_module("compat.torch_npu")
        if name in facade.__all__:
            return getattr(facade, name)
    raise AttributeError(f"compat's stand-in for torch_npu has no {name!r}, which needs an NPU")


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
