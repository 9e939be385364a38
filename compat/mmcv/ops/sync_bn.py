"""Batch normalisation with statistics that are shared across processes."""

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_shape
from compat._ops.image.sync_batch_norm import cumulative_momentum, sync_batch_norm, track_statistic
from compat._ops.transformer.collectives import Group, group_size
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._symbolics import one_node

__all__ = ["SyncBatchNorm", "SyncBatchNormFunction"]

_MODES = ("default", "N")


class SyncBatchNormFunction(Function):
    """The autograd function whose `apply` is the training step of `SyncBatchNorm`."""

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
        """Normalise each channel by its statistics over all processes, and update the running ones.

        Args:
            input: `[batch, channels, ...]`.
            running_mean: `[channels]`, which is updated in place, or `None`.
            running_var: `[channels]`, which is updated in place with the unbiased variance, or
                `None`.
            weight: The factor after normalising, `[channels]`, or `None`.
            bias: The shift after that, `[channels]`, or `None`.
            momentum: The share of this step's statistics in the new running ones.
            eps: The number that is added to the variance.
            group: The processes that take part, as for `SyncBatchNorm`.
            group_size: Ignored, since `group` tells it.
            stats_mode: `"default"` or `"N"`, as for `SyncBatchNorm`.

        Returns:
            A tensor with the shape and dtype of `input`.
        """
        check_choice("stats_mode", stats_mode, _MODES)
        output, mean, variance, count = sync_batch_norm(
            input, weight, bias, eps, group, stats_mode == "N"
        )
        track_statistic("running_mean", running_mean, mean, momentum, count)
        track_statistic("running_var", running_var, variance, momentum, count)
        return output

    symbolic = one_node(
        "mmcv::MMCVSyncBatchNorm", apply, "momentum_f eps_f - group_size_i stats_mode_s"
    )
    _writes_to = ("running_mean", "running_var")


class SyncBatchNorm(nn.Module):
    """A batch normalisation layer whose statistics cover the batches of a group of processes.

    In training, every process of the group must call it, even with an empty batch. The gradients of
    `weight` and `bias` are the mean over the processes. Configs call it `"MMSyncBN"`.

    Args:
        num_features: The number of channels.
        eps: The number that is added to the variance.
        momentum: The share of each step's statistics in the running ones, or `None` for the plain
            mean of all steps.
        affine: Whether to learn a factor and a shift for each channel.
        track_running_stats: Whether to keep running statistics, and use them in evaluation.
            Otherwise evaluation uses the batches' statistics too.
        group: A process group of `torch.distributed`. `None` means the default group, or this
            process alone if there is none.
        stats_mode: `"default"` gives equal weight to each process that has data, and `"N"` weighs
            each by its batch size.
    """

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
        """The number of processes that share the statistics."""
        return group_size(self.group)

    def reset_running_stats(self) -> None:
        """Set the running mean to 0, the running variance to 1 and the count of steps to 0."""
        if self.track_running_stats:
            nn.init.zeros_(self.running_mean)
            nn.init.ones_(self.running_var)
            nn.init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Reset the running statistics and the bias, and draw the weight uniformly from 0 to 1."""
        self.reset_running_stats()
        if self.weight is not None and self.bias is not None:
            nn.init.uniform_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """Normalise each channel of `input`, `[batch, num_features, ...]`, and keep its shape."""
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
