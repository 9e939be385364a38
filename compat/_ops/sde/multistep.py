"""DPM-Solver++ of second order, in its multistep and midpoint form (arXiv 2211.01095).

For a flow model its first order is Euler's step. The second adds to that a weight times the change
in the estimate of the clean sample since the step before.
"""

import torch
from torch import Tensor

from compat._base.named_tuples import replaced
from compat._ops.sde.transition import Transition, snap_to_one, spread_over


def clean_sample(step: Transition, sample: Tensor, output: Tensor) -> Tensor:
    """Return the model's estimate of the clean sample, in float32."""
    return torch.addcmul(sample.float(), spread_over(step.clean_scale, sample), output.float())


def second_order_weights(schedule: Tensor) -> Tensor:
    """Return the weight for each step of a schedule of sigmas.

    It is 0 unless the sigmas before, at and after the step fall, and lie between 1 and 0.
    """
    schedule = snap_to_one(schedule)
    inside = (schedule > 0) & (schedule < 1)
    sigma = torch.where(inside, schedule, 0.5)
    fall = sigma[:-1] - sigma[1:]
    usable = inside[:-1] & inside[1:] & (fall > 0)
    # The rise in log((1 - sigma) / sigma). A difference of two logarithms would lose its digits.
    rise = torch.where(usable, fall / (sigma[1:] * (1 - sigma[:-1])), 1).log1p()
    weights = rise[1:] / (2 * rise[:-1]) * fall[1:] / sigma[1:-1]
    return torch.cat([fall.new_zeros(1), torch.where(usable[1:] & usable[:-1], weights, 0)])


def second_order(step: Transition, weight: Tensor, earlier: Tensor) -> tuple[Transition, Tensor]:
    """Return the step of second order, and the `carry` that `take_step` needs with it.

    Args:
        step: The step of first order.
        weight: `[rows or 1, 1]`, with 0 for each row that has noise. Such a row keeps its bits.
        earlier: The `clean_sample` of the step before.
    """
    raised = replaced(
        step,
        sample_scale=step.sample_scale + weight,
        output_scale=step.output_scale + weight * step.clean_scale,
    )
    return raised, earlier * spread_over(-weight / (1 + weight), earlier)
