"""The random state of attention's dropout, with which a separate backward pass replays it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def drops_anything(dropout: float) -> bool:
    """Tell whether a chance of dropout is large enough to be told from 0. diffusers gives 1e-30."""
    return 1.0 - dropout != 1.0


def random_state(device: torch.device) -> Tensor:
    """Return the state from which attention on this device will draw its next dropout."""
    if device.type == "cpu":
        return torch.get_rng_state()
    state: Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


def _set_random_state(state: Tensor, device: torch.device) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def drawing_from(state: Tensor, device: torch.device) -> Iterator[None]:
    """Draw from `state` inside the block, and then put the device's own state back."""
    before = random_state(device)
    if (state.dtype, state.shape) != (before.dtype, before.shape):
        raise ValueError("rng_state must be the one that the forward pass returned")
    _set_random_state(state.cpu(), device)
    try:
        yield
    finally:
        _set_random_state(before, device)
