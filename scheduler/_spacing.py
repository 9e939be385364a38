"""The schedules that diffusers' Euler scheduler lacks. Each is made on the host."""

import inspect
from collections.abc import Mapping
from typing import Any

import diffusers
import numpy as np
import torch
from torch import Tensor


def unipc_schedule(
    config: Mapping[str, Any], shift: float, count: int, mu: float | None
) -> tuple[Tensor, Tensor]:
    """Return the sigmas and timesteps that UniPC has for these settings, in float32."""
    known = inspect.signature(diffusers.UniPCMultistepScheduler).parameters
    settings = {name: value for name, value in config.items() if name in known}
    if count == 1:  # The one sigma is the first, and cannot be stretched to the terminal one.
        settings.pop("shift_terminal", None)
    settings |= {"use_flow_sigmas": True, "flow_shift": shift}
    unipc = diffusers.UniPCMultistepScheduler(**settings)
    unipc.set_timesteps(count, **({"mu": mu} if settings.get("use_dynamic_shifting") else {}))
    return unipc.sigmas, unipc.timesteps.float()


def spread_tail(sigmas: Tensor, count: int, shift: float, inverted: bool) -> Tensor:
    """Return the sigmas that `count` steps reach on their way from the first of these to the last.

    As in MixGRPO, they lie evenly in the time from before the `shift`.
    """
    old = 1 - sigmas.double().numpy() if inverted else sigmas.double().numpy()
    places = np.linspace(0, len(old) - 1, count + 1)[1:]
    times = np.interp(places, np.arange(len(old)), old / (shift - (shift - 1) * old))
    new = shift * times / (1 + (shift - 1) * times)
    return torch.from_numpy(1 - new if inverted else new).float()
