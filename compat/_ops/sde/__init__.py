"""The step of a flow-matching SDE, and what training needs of it."""

from compat._ops.sde.losses import gaussian_kl, guard_log_ratio
from compat._ops.sde.multistep import clean_sample, second_order, second_order_weights
from compat._ops.sde.step import take_step
from compat._ops.sde.transition import (
    SDE_TYPES,
    Transition,
    is_noise,
    spread_over,
    token_sigmas,
    transition,
)

__all__ = [
    "SDE_TYPES",
    "Transition",
    "clean_sample",
    "gaussian_kl",
    "guard_log_ratio",
    "is_noise",
    "second_order",
    "second_order_weights",
    "spread_over",
    "take_step",
    "token_sigmas",
    "transition",
]
