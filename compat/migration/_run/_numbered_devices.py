"""Lets a module call `torch.device(0)`, which needs a GPU, in a program that runs on the CPU.

The class cannot be replaced for everyone, since the compilers and pickle know it by its identity.
"""

import sys
from types import ModuleType
from typing import Any

import torch

from compat.migration._run import _arguments
from compat.migration._run._places import DEVICES, Place


class _Torch(ModuleType):
    """Stands for `torch` among one module's names."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    @staticmethod
    def device(device: Any, *index: int) -> torch.device:
        return DEVICES[Place.GPU] if type(device) is int else torch.device(device, *index)


def allow_in(module: str) -> None:
    """Make a number mean the GPU in the `torch.device` of a module that has been imported."""
    if _arguments.target == "cpu":
        vars(sys.modules[module])["torch"] = _Torch("torch")
