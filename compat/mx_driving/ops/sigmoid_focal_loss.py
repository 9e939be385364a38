"""The sigmoid focal loss, under mx_driving's names."""

from torch import Tensor

from compat._ops.losses import focal
from compat._shared.function import Function

__all__ = ["SigmoidFocalLossFunction", "sigmoid_focal_loss"]


def sigmoid_focal_loss(
    logit: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the focal loss of logits `[rows, classes]`, for each row's class in `target`.

    It is `compat.mmcv.ops.sigmoid_focal_loss`, so `weight`, `[classes]`, scales a row by its
    target, and the "mean" divides by the number of rows. With "none" the result is `[rows,
    classes]`.
    """
    return focal.sigmoid_focal_loss(logit, target, gamma, alpha, weight, reduction)


class SigmoidFocalLossFunction(Function):
    """The class form of `sigmoid_focal_loss`, which is called through `apply`."""

    apply = staticmethod(sigmoid_focal_loss)
