"""What DPM-Solver++ takes from one step to the next."""

from torch import Tensor

from compat._ops.sde import Transition, clean_sample, second_order
from compat.scheduler._process import Process
from compat.scheduler._schedule import SigmasCache

# A step's index, and its estimate of the clean sample.
Earlier = tuple[int, Tensor]


def remember(
    process: Process, index: int, step: Transition, sample: Tensor, output: Tensor, foreseen: bool
) -> Earlier | None:
    """Return what the next step may need of this one. Levels that calls pass are not `foreseen`."""
    if not process.plan.dpm_solver or index + 2 >= process.steps:
        return None
    if foreseen and not process.uses_solver([index + 1]):
        return None
    return index, clean_sample(step, sample, output)


def raise_order(
    process: Process,
    index: int,
    step: Transition,
    sample: Tensor,
    earlier: Earlier | None,
    cache: SigmasCache,
    sigmas: Tensor,
) -> tuple[Transition, Tensor | None]:
    """Return the step as the solver takes it, with its carry, or else as it is."""
    if earlier is None or not process.uses_solver([index]):
        return step, None
    earlier_index, clean = earlier
    if (earlier_index, clean.shape) != (index - 1, sample.shape):  # The solver starts afresh.
        return step, None
    return second_order(step, process.solver_weight(cache, sigmas, index), clean)
