"""Batch normalisation across processes."""

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_shape
from compat._ops.image.sync_batch_norm import cumulative_momentum, sync_batch_norm, track_statistic
from compat._ops.transformer.collectives import Group, group_size
from compat.mmcv.ops._function import Function

__all__ = ["SyncBatchNorm", "SyncBatchNormFunction"]

_MODES = ("default", "N")


class SyncBatchNormFunction(Function):
    @staticmethod
    def apply(
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float | Tensor,
        eps: float,
        group: Group,
        group_size: int,
        stats_mode: str,
    ) -> Tensor:
        """It updates the running statistics. `group_size` is unused: the group tells it."""
        check_choice("stats_mode", stats_mode, _MODES)
        output, mean, variance, count = sync_batch_norm(
            input, weight, bias, eps, group, stats_mode == "N"
        )
        track_statistic("running_mean", running_mean, mean, momentum, count)
        track_statistic("running_var", running_var, variance, momentum, count)
        return output


class SyncBatchNorm(nn.Module):
    """Processes that have data count alike, or by their batch sizes if `stats_mode` is "N"."""

    weight: Tensor | None
    bias: Tensor | None
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        group: Group = None,
        stats_mode: str = "default",
    ) -> None:
        super().__init__()
        check_choice("stats_mode", stats_mode, _MODES)
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self.group = group
        self.stats_mode = stats_mode
        for name in ("weight", "bias"):
            self.register_parameter(
                name, nn.Parameter(torch.empty(num_features)) if affine else None
            )
        buffers = {
            "running_mean": torch.empty(num_features),
            "running_var": torch.empty(num_features),
            "num_batches_tracked": torch.empty((), dtype=torch.int64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    @property
    def group_size(self) -> int:
        return group_size(self.group)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            nn.init.zeros_(self.running_mean)
            nn.init.ones_(self.running_var)
            nn.init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.weight is not None and self.bias is not None:
            nn.init.uniform_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        check_shape("input", input, "batch", self.num_features, *getattr(input, "shape", ())[2:])
        if self.track_running_stats and not self.training:
            return nn.functional.batch_norm(
                input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        momentum: float | Tensor = self.momentum or 0.0
        if self.track_running_stats:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = cumulative_momentum(self.num_batches_tracked, self.running_mean)
        state = self.running_mean, self.running_var, self.weight, self.bias
        return SyncBatchNormFunction.apply(
            input, *state, momentum, self.eps, self.group, self.group_size, self.stats_mode
        )

    def extra_repr(self) -> str:
        names = ("eps", "momentum", "affine", "track_running_stats", "group_size", "stats_mode")
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.num_features}, {settings}"
