"""What must be checked before the vendors' sigmoid focal loss, and done after it."""

from torch import Tensor
from torch.nn.functional import pad

# The kernels take the logarithms of sigmoid(x) and 1 - sigmoid(x), which lose digits beyond these.
LOWEST_LOGIT, HIGHEST_LOGIT = -80, 12
LOGITS_IN_RANGE = f"logits from {LOWEST_LOGIT} to {HIGHEST_LOGIT}"


def logits_are_in_range(x: Tensor) -> bool:
    """Tell whether the kernels are exact on these logits, which waits for the device."""
    return bool(((x >= LOWEST_LOGIT) & (x <= HIGHEST_LOGIT)).all())


def weighted_and_reduced(
    loss: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> Tensor:
    """Weigh each row of a `[rows, classes]` loss by its target's class, and reduce the result.

    The vendors' kernels are not given the weights, since for the background they would read past
    their end.
    """
    if weight is not None:
        loss = loss * pad(weight.float(), (0, 1), value=1).index_select(0, target)[:, None]
    if reduction == "none":
        return loss.contiguous()
    return loss.sum() / (len(loss) if reduction == "mean" else 1)
