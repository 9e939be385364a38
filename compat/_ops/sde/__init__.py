"""The step of a flow-matching SDE."""

from compat._ops.sde.step import take_step
from compat._ops.sde.transition import SDE_TYPES, Transition, token_sigmas, transition

__all__ = ["SDE_TYPES", "Transition", "take_step", "token_sigmas", "transition"]
