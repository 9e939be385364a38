"""Stands for `torch_npu.optim`."""

from compat.torch_npu.optim import NpuFusedAdam, NpuFusedAdamW, NpuFusedSGD

__all__ = ["NpuFusedAdam", "NpuFusedAdamW", "NpuFusedSGD"]
