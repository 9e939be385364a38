"""A step of AdamW, under mx_driving's names."""

from torch import Tensor

from compat._ops.transformer.adamw import adamw_step

__all__ = ["fused_adamw_custom"]


def fused_adamw_custom(
    combined_param: Tensor,
    combined_grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    max_exp_avg_sq: Tensor | None,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    step: int,
    amsgrad: bool,
) -> None:
    """Update the parameters and the moments in place, as `torch.optim.AdamW` does.

    All the tensors have one shape, but `max_exp_avg_sq` is read only with `amsgrad`. `step` counts
    from 1.
    """
    if amsgrad and max_exp_avg_sq is None:
        raise ValueError("amsgrad needs max_exp_avg_sq")
    tensors = combined_param, combined_grad, exp_avg, exp_avg_sq
    peak = max_exp_avg_sq if amsgrad else None
    adamw_step(
        *tensors, peak, lr=lr, betas=(beta1, beta2), weight_decay=weight_decay, eps=eps, step=step
    )
