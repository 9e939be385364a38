"""Leads mmdet's focal loss to the op wherever it is told that there is a GPU.

It asks its logits too, and its formula for a CPU refuses the negative labels that the op takes.
"""

import sys
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn


class _OnAGpu(Tensor):
    """An alias of a tensor that says it is on a GPU. Its ops give plain tensors."""

    __torch_function__ = nn.Parameter.__torch_function__
    is_cuda = True


def lead_to_the_op(module: str) -> None:
    """Have the `FocalLoss` of this module, which is imported, take a CPU's logits for a GPU's."""
    layer = sys.modules[module].FocalLoss
    original = layer.forward

    @wraps(original)
    def forward(self: Any, pred: Tensor, *args: Any, **kwargs: Any) -> Any:
        if type(pred) is Tensor and pred.is_cpu and not torch.compiler.is_compiling():
            pred = pred.as_subclass(_OnAGpu)
        return original(self, pred, *args, **kwargs)

    layer.forward = forward
