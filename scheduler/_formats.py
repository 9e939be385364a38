"""The versions of a stored rollout, and the way from an older one to the present one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from compat._ops.sde import Transition

VERSION = 2
_USUAL_FULL_TIME = 1000


def upgraded(fields: Mapping[str, Any], version: object) -> dict[str, Any]:
    """Return the fields of a rollout of that version, as the present one has them."""
    if version not in (1, VERSION):
        raise ValueError(
            f"this compat reads rollouts of versions 1 to {VERSION}, "
            f"but the state's version is {version!r}"
        )
    if version == VERSION:
        return dict(fields)
    # Version 1 held neither a step's place in the schedule nor its sigma.
    old, times = fields["_coefficients"], fields.get("per_token_timesteps")
    times = fields["timesteps"][..., None] if times is None else times
    per_token = fields.get("per_token_timesteps") is not None
    clean_scale = _clean_scale(old, times, per_token)
    return {
        **fields,
        "_coefficients": torch.cat([old, clean_scale[..., None]], -1),
        "step_indices": None,
    }


def _clean_scale(coefficients: Tensor, timesteps: Tensor, per_token: bool) -> Tensor:
    """Return `clean_scale` by the usual timesteps, or NaN if the coefficients show other ones."""
    time = timesteps.to(coefficients) / _USUAL_FULL_TIME
    step = Transition(*coefficients.unbind(-1), time)  # type: ignore[call-arg]
    # With `invert_sigmas` the output's sign is reversed, as it is for tokens, and so is time.
    reversed_sign = (step.output_scale > 0).any() | per_token
    sigma = time if per_token else torch.where(reversed_sign, 1 - time, time)
    fall, pull = step.sqrt_dt.square(), 1 - step.sample_scale
    error = step.output_scale.abs() - fall - pull * (1 - sigma)
    fits = ((error.abs() < 1e-4) & (fall - 1e-4 < sigma) & (sigma < 1.001)).all()
    return torch.where(fits, torch.where(reversed_sign, sigma, -sigma), torch.nan)
