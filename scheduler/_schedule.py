"""Lookups and checks in a schedule, with as few waits for the device as possible."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.torch_private import write_count


class SigmasCache:
    """A cache of what follows from the sigmas, which lasts until they are replaced or changed."""

    def __init__(self) -> None:
        self._sigmas: Tensor | None = None
        self._version: int | None = None
        self._tables: dict[str, tuple[object, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def check(self, sigmas: Tensor) -> None:
        """Raise unless the sigmas are a row of finite numbers. Only new ones cost a wait."""
        version = None if sigmas.is_inference() else write_count(sigmas)
        unwatched = version is None and sigmas.is_cpu
        if sigmas is self._sigmas and version == self._version and not unwatched:
            return
        if sigmas.dim() != 1 or not (sigmas.is_meta or sigmas.isfinite().all()):
            raise ValueError(f"the schedule's sigmas must be a row of finite numbers: {sigmas}")
        self._sigmas, self._version, self._tables = sigmas, version, {}

    def table(
        self, name: str, sigmas: Tensor, settings: object, build: Callable[[], Tensor]
    ) -> Tensor:
        """Return the table that `build` gives, calling it again only for new sigmas or settings."""
        self.check(sigmas)
        if sigmas.is_inference() or sigmas.requires_grad:  # The first has no version to watch.
            return build()
        kept = self._tables.get(name)
        if kept is None or kept[0] != settings:
            self._tables[name] = kept = settings, build()
        return kept[1]


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on `device`, without waiting if it comes from the host."""
    # A copy to the host that did not wait could be read before it is done.
    return tensor.to(device, non_blocking=tensor.is_cpu)


def column(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the numbers as a `[len(values), 1]` tensor on `device`."""
    return to_device(torch.tensor(values, dtype=dtype, device="cpu")[:, None], device)


def find_steps(timesteps: Tensor, timestep: float | Tensor | None) -> list[int]:
    """Return each timestep's index in the schedule. Of equal timesteps, it takes the second."""
    if timestep is None:
        raise ValueError("timestep must be one of the scheduler's timesteps, not None")
    is_tensor = isinstance(timestep, Tensor)
    wanted = torch.as_tensor(timestep, dtype=None if is_tensor else torch.float32, device="cpu")
    if wanted.dim() > 1:
        raise ValueError(f"timestep must be a number or a 1-D tensor, not {list(wanted.shape)}")
    exact = torch.as_tensor(timesteps, device="cpu").float()
    dtype = wanted.dtype if wanted.dtype in (torch.float16, torch.bfloat16) else torch.float32
    places: dict[float, list[int]] = {}
    for place, value in enumerate(exact.to(dtype).tolist()):
        places.setdefault(value, []).append(place)
    if len(places) < len(set(exact.tolist())):
        raise ValueError(
            f"timestep has dtype {dtype}, in which different timesteps of this schedule are "
            "equal; keep timesteps in float32"
        )
    values = wanted.to(dtype).reshape(-1).tolist()
    for value in values:
        if value not in places:
            raise ValueError(f"timestep {value} is not one of the scheduler's timesteps: {exact}")
    matches = [places[value] for value in values]
    return [found[1] if len(found) > 1 else found[0] for found in matches]


def check_steps(steps: list[int], sigmas: Tensor) -> None:
    """Raise `ValueError` unless each step index has a sigma and a next one."""
    for step in steps:
        if not 0 <= step < len(sigmas) - 1:
            raise ValueError(
                f"timestep is at step_index {step}, outside the schedule of {len(sigmas) - 1} "
                "steps; call set_timesteps to start again"
            )
