"""The focal loss of RetinaNet, which gives less weight to examples that are already right."""

from torch import Tensor, nn

from compat._ops.losses import focal as ops
from compat.mmcv.ops._function import Function, applied

__all__ = [
    "SigmoidFocalLoss",
    "SigmoidFocalLossFunction",
    "SoftmaxFocalLoss",
    "SoftmaxFocalLossFunction",
    "sigmoid_focal_loss",
    "softmax_focal_loss",
]


@applied
def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the focal loss of logits that each have their own sigmoid.

    With `p = sigmoid(logit)`, the loss is `-alpha * (1 - p)**gamma * log(p)` for a row's target
    class, and `-(1 - alpha) * p**gamma * log(1 - p)` for each other class.

    Args:
        input: The logits, `[rows, classes]`.
        target: Each row's class, `[rows]` in int32 or int64. The value `classes`, and any negative
            one, means the background, for which no class is the target.
        gamma: The exponent, 0 or more, that lowers the loss of easy examples.
        alpha: The weight of the target class. The others have `1 - alpha`.
        weight: `[classes]`, or `None`. A whole row is multiplied by the weight of its target, and a
            background row by 1.
        reduction: `"none"`, `"sum"`, or `"mean"`, which divides the sum by the number of rows and
            not of logits. The mean of no rows is 0.

    Returns:
        A scalar, or `[rows, classes]` for `"none"`, in the dtype of `input`.

    Raises:
        ValueError: If a target is above `classes`. A GPU gives NaN instead, and raises at a later
            call or at `compat.synchronize()`.
    """
    return ops.sigmoid_focal_loss(input, target, gamma, alpha, weight, reduction)


@applied
def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the focal loss of logits that share one softmax in each row.

    With `p` the probability of a row's target, its loss is `-alpha * (1 - p)**gamma * log(p)`.

    Args:
        input: The logits, `[rows, classes]`.
        target: Each row's class, `[rows]` in int32 or int64. A row with a negative target has a
            loss of 0.
        gamma: The exponent, 0 or more, that lowers the loss of easy examples.
        alpha: A factor on every row's loss.
        weight: `[classes]`, or `None`. A row's loss is multiplied by the weight of its target.
        reduction: `"none"`, `"sum"`, or `"mean"`, which divides the sum by the number of rows,
            counting those with negative targets. The mean of no rows is 0.

    Returns:
        A scalar, or `[rows]` for `"none"`, in the dtype of `input`.

    Raises:
        ValueError: If a target is `classes` or more. A GPU gives NaN instead, and raises at a later
            call or at `compat.synchronize()`.
    """
    return ops.softmax_focal_loss(input, target, gamma, alpha, weight, reduction)


class _FocalLoss(nn.Module):
    """The base of the two focal loss layers, which holds their settings."""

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
    """A layer that computes the focal loss with a sigmoid for each class, by `sigmoid_focal_loss`.

    Its arguments, `gamma`, `alpha`, `weight` and `reduction`, are that function's. `weight` becomes
    a buffer.
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Return the loss as a scalar, or as `[rows, classes]` if the reduction is `"none"`.

        Args:
            input: The logits, `[rows, classes]`.
            target: Each row's class, `[rows]` in int32 or int64, or `classes` for the background.
        """
        return sigmoid_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )


class SoftmaxFocalLoss(_FocalLoss):
    """A layer that computes the focal loss with a softmax over classes, by `softmax_focal_loss`.

    Its arguments, `gamma`, `alpha`, `weight` and `reduction`, are that function's. `weight` becomes
    a buffer.
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Return the loss as a scalar, or as `[rows]` if the reduction is `"none"`.

        Args:
            input: The logits, `[rows, classes]`.
            target: Each row's class, `[rows]` in int32 or int64. A negative one has no loss.
        """
        return softmax_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )


class SigmoidFocalLossFunction(Function):
    """The autograd function whose `apply` is `sigmoid_focal_loss`."""

    apply = staticmethod(sigmoid_focal_loss)


class SoftmaxFocalLossFunction(Function):
    """The autograd function whose `apply` is `softmax_focal_loss`."""

    apply = staticmethod(softmax_focal_loss)
