"""Checks of the arguments of the scheduler's calls. Each error names the argument."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from compat._base import torch_private
from compat._ops._checks.tensors import check_floating, check_same_device, check_shape
from compat._ops.sde import SDE_TYPES

Generators = torch.Generator | Sequence[torch.Generator] | None


# A default of these types equals the original's, yet differs from the same value passed in.
class UnsetLevel(float):
    """The type of `noise_level`'s default, which tells it from the same number passed in."""


class UnsetType(str):
    """The type of `sde_type`'s default, which tells it from the same string passed in."""


def checked_type(sde_type: object) -> str:
    """Return `sde_type` once it is known to name a type of step."""
    if not isinstance(sde_type, str) or sde_type not in SDE_TYPES:
        raise ValueError(f"sde_type must be one of {', '.join(SDE_TYPES)}, not {sde_type!r}")
    return sde_type


def checked_level(level: object, name: str = "noise_level") -> float:
    """Return a noise level as a float, once it is known to be finite and not negative."""
    if isinstance(level, Real) and 0 <= float(level) < math.inf:
        return float(level)
    message = f"{name} must be a finite number of 0 or more, not {level!r}"
    if name == "noise_level" and isinstance(level, (list, tuple)):
        message += "; a list goes in the setting noise_level_per_step or noise_level_per_row"
    raise ValueError(message)


def checked_row_levels(noise_level: Tensor, rows: int) -> tuple[float, ...]:
    """Return a tensor's one noise level, or one for each row. It reads them on the host."""
    count = noise_level.numel()
    if count != 1 and (noise_level.shape[0], count) != (rows, rows):
        raise ValueError(
            f"noise_level must hold one value, or one for each of {rows} rows, "
            f"but has shape {list(noise_level.shape)}"
        )
    return tuple(map(checked_level, noise_level.flatten().tolist()))


def checked_generator(
    generator: Generators, rows: int
) -> torch.Generator | list[torch.Generator] | None:
    """Return `generator` in a form that diffusers' `randn_tensor` takes for `rows` rows."""
    # torch_npu may put a subclass in `torch.Generator`'s place.
    if generator is None or isinstance(generator, torch_private.Generator):
        return generator
    if not isinstance(generator, Sequence):
        raise TypeError(f"generator must be a torch.Generator or a list, not {generator!r}")
    if len(generator) not in (1, rows):
        raise ValueError(f"generator lists {len(generator)} generators for {rows} rows")
    return list(generator) or None


def check_latents(sample: Tensor, model_output: Tensor, prev_sample: Tensor | None) -> None:
    """Raise unless the tensors are floating, batched, of one shape and on one device."""
    check_floating("sample", sample)
    if sample.dim() < 2:
        raise ValueError(f"sample must have a batch axis and one more, not {list(sample.shape)}")
    others = {"model_output": model_output}
    if prev_sample is not None:
        others["prev_sample"] = prev_sample
    for name, tensor in others.items():
        check_floating(name, tensor)
        if tensor.shape != sample.shape:
            raise ValueError(
                f"{name} has shape {list(tensor.shape)}, but sample has {list(sample.shape)}"
            )
    check_same_device(sample=sample, **others)


def check_token_timesteps(per_token_timesteps: Tensor, sample: Tensor, inverted: bool) -> None:
    """Raise unless there is a timestep for each token of `sample`, and sigmas are not inverted."""
    if inverted:
        raise ValueError("per_token_timesteps cannot be used with invert_sigmas=True")
    check_shape("with per_token_timesteps, sample", sample, "batch", "tokens", "channels")
    check_shape("per_token_timesteps", per_token_timesteps, *sample.shape[:2])
