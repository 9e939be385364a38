"""Fits mmcv 1.x's `MMDataParallel` and `MMDistributedDataParallel` to today's torch.

They call private functions that torch has since changed or removed, and move a batch by means that
only CUDA has.
"""

from collections.abc import Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from compat._base.torch_private import restore_old_ddp_methods

_HOST = -1  # mmcv's number for it, among those of the GPUs.


def mend_wrappers() -> None:
    """Mend the installed `mmcv.parallel` in place, so that projects' subclasses follow."""
    scattering = vars(import_module("mmcv.parallel.scatter_gather"))
    scattering["Scatter"].forward = staticmethod(_deal_out)
    scattering["OrigScatter"] = SimpleNamespace(apply=_split)
    restore_old_ddp_methods(import_module("mmcv.parallel").MMDistributedDataParallel)


def mend_npu_wrapper() -> None:
    """Build 1.7's `NPUDataParallel` as its base class, where torch knows no such device."""
    try:
        torch.device("npu")
    except RuntimeError:
        wrapper = import_module("mmcv.device.npu").NPUDataParallel
        wrapper.__init__ = import_module("mmcv.parallel").MMDataParallel.__init__


def _deal_out(target_gpus: Sequence[Any], input: Tensor | list[Any]) -> tuple[Any, ...]:
    """Move a `DataContainer`'s data, whose list has an equal run of items for each device."""
    items = input if isinstance(input, list) else [input]
    run = (len(items) - 1) // len(target_gpus) + 1
    return tuple(_moved(item, target_gpus[index // run]) for index, item in enumerate(items))


def _split(target_gpus: Sequence[Any], sizes: None, dim: int, tensor: Tensor) -> tuple[Any, ...]:
    """Give each device its share of a plain tensor. A small one leaves the last devices out."""
    shares = zip(tensor.chunk(len(target_gpus), dim), target_gpus, strict=False)
    return tuple(share.cuda(gpu, non_blocking=True) for share, gpu in shares)


def _moved(data: Any, gpu: Any) -> Any:
    if isinstance(data, list):
        return [_moved(each, gpu) for each in data]
    if not isinstance(data, Tensor):
        raise TypeError(
            f"a DataContainer holds a {type(data).__name__}, which cannot move to a device; "
            "give it cpu_only=True"
        )
    return data.contiguous() if gpu == _HOST else data.contiguous().cuda(gpu, non_blocking=True)
