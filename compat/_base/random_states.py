"""The state of the generator that serves a layer's draws, on whichever device it runs."""

import torch
from torch import Tensor

from compat._base.torch_private import default_generator


def get_state(device: torch.device) -> Tensor:
    """Return a copy of the state of a device's default generator."""
    if device.type == "cpu":
        return default_generator.get_state()
    state: Tensor = getattr(torch, device.type).get_rng_state()
    return state


def set_state(device: torch.device, state: Tensor | torch.Generator) -> None:
    """Give a device's default generator this state, or the state of this generator."""
    state = state if isinstance(state, Tensor) else state.get_state()
    if device.type == "cpu":
        default_generator.set_state(state)
    else:
        getattr(torch, device.type).set_rng_state(state)


def seeded_state(device: torch.device, seed: int) -> Tensor:
    """Return the state that a device's generator would have after this seed."""
    before = get_state(device)
    (default_generator if device.type == "cpu" else getattr(torch, device.type)).manual_seed(seed)
    seeded = get_state(device)
    set_state(device, before)
    return seeded
