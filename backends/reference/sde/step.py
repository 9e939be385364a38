"""The SDE step's pass over the latents, in an order that a replay repeats bit for bit."""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends.reference import backend


@backend.kernel("sde_step")
def sde_step(
    sample: Tensor,
    output: Tensor,
    other: AtLeastFloat32,
    sample_scale: AtLeastFloat32,
    output_scale: AtLeastFloat32,
    noise_scale: AtLeastFloat32 | None,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """Return the drawn y, the mean, and each row's mean squared error.

    `compat._ops.sde.step` states the contract. Here `dtype` stands for its `rounding`, and is never
    `None`.
    """
    # Replay must repeat these bits. `addcmul` fuses at some places of a tensor and not at others,
    # and the order of a sum follows the strides.
    mean = sample_scale[:, None] * widen(sample) + output_scale[:, None] * widen(output)
    drawn = None if noise_scale is None else (mean + noise_scale[:, None] * other).to(dtype)
    difference = ((other if drawn is None else drawn).detach() - mean).contiguous()
    return drawn, mean, difference.square().sum(1) / max(sample.shape[1], 1)
