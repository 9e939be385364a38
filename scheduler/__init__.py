"""The flow-matching SDE scheduler of Flow-GRPO and DanceGRPO, and rollouts recorded with it.

It needs diffusers, and importing it without raises `ModuleNotFoundError`.
"""

from importlib.util import find_spec

if find_spec("diffusers") is None:
    raise ModuleNotFoundError(
        "compat.scheduler needs diffusers, which is not installed. "
        "Install compat's [diffusers] extra, or run: pip install diffusers",
        name="diffusers",
    )

from compat.scheduler.flow_match_sde import (
    FlowMatchSDEDiscreteScheduler,
    FlowMatchSDEDiscreteSchedulerOutput,
)
from compat.scheduler.rollout import Recording, Replay, Rollout

__all__ = [
    "FlowMatchSDEDiscreteScheduler",
    "FlowMatchSDEDiscreteSchedulerOutput",
    "Recording",
    "Replay",
    "Rollout",
]
