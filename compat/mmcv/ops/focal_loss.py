"""Focal loss, as in RetinaNet."""

from torch import Tensor, nn

from compat._ops.losses import focal as ops
from compat.mmcv.ops._function import Function

__all__ = [
    "SigmoidFocalLoss",
    "SigmoidFocalLossFunction",
    "SoftmaxFocalLoss",
    "SoftmaxFocalLossFunction",
    "sigmoid_focal_loss",
    "softmax_focal_loss",
]


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Logits are `[rows, classes]`, and the target `classes` is background. `mean` is by rows."""
    return ops.sigmoid_focal_loss(input, target, gamma, alpha, weight, reduction)


def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Logits are `[rows, classes]`. A row with a negative target has no loss."""
    return ops.softmax_focal_loss(input, target, gamma, alpha, weight, reduction)


class _FocalLoss(nn.Module):
    weight: Tensor | None

    def __init__(
        self, gamma: float, alpha: float, weight: Tensor | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.gamma = gamma
        self.alpha = alpha
        self.reduction = reduction
        self.register_buffer("weight", weight)

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}, alpha={self.alpha}, reduction={self.reduction}"


class SigmoidFocalLoss(_FocalLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return sigmoid_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )


class SoftmaxFocalLoss(_FocalLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return softmax_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )


class SigmoidFocalLossFunction(Function):
    apply = staticmethod(sigmoid_focal_loss)


class SoftmaxFocalLossFunction(Function):
    apply = staticmethod(softmax_focal_loss)
