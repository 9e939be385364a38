"""The function under `losses.cross_entropy`."""

from torch import Tensor

from compat._ops.losses.cross_entropy import penalised_cross_entropy

__all__ = ["cross_entropy_loss"]


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: object = None,
) -> tuple[Tensor, Tensor]:
    """Return each row's cross-entropy with its z-loss added, and the z-loss, as float32 `[rows]`.

    Args:
        logits: `[rows, classes]`.
        labels: `[rows]`.
        precomputed_lse: It must be `None`.
        label_smoothing: The share of the target that is spread over all classes.
        logit_scale: The factor of the logits.
        lse_square_scale: The z-loss is this times the square of a row's log-sum-exp.
        ignore_index: A row with this label gives 0.
        inplace_backward: It lets the original overwrite the logits, and has no effect here.
        process_group: The ranks among which the classes are split equally, or `None`.
    """
    if precomputed_lse is not None:
        raise NotImplementedError("compat's cross-entropy takes no precomputed_lse")
    options = label_smoothing, logit_scale, lse_square_scale, ignore_index
    return penalised_cross_entropy(logits, labels, *options, process_group)
