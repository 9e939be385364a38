"""Trajectories recorded from a pipeline, kept as a trainer needs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._ops.sde import Transition, take_step
from compat.scheduler._arguments import check_latents

__all__ = ["Recording", "Replay", "Rollout"]

_FORMAT_VERSION = 1


class Replay(NamedTuple):
    """A recorded step, scored under a new model output. The first two have gradients."""

    log_prob: Tensor
    prev_sample_mean: Tensor
    std_dev_t: Tensor
    sqrt_dt: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """Recorded steps. Every tensor starts with the axes `(rows, steps)`, which indexing selects.

    Each step carries its own coefficients, so replay needs no scheduler.
    """

    latents: Tensor
    next_latents: Tensor
    timesteps: Tensor
    log_probs: Tensor
    _coefficients: Tensor
    means: Tensor | None = None
    per_token_timesteps: Tensor | None = None

    @property
    def shape(self) -> torch.Size:
        return self.log_probs.shape

    def __len__(self) -> int:
        return len(self.log_probs)

    def __getitem__(self, index: Any) -> "Rollout":
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is Ellipsis for part in parts):
            raise IndexError("index a Rollout by its rows and steps, without an ellipsis")
        self.log_probs[index]  # Refuses an index that reaches past the rows and steps.
        return self._map(lambda tensor: tensor[index])

    def __repr__(self) -> str:
        return f"Rollout(shape={list(self.shape)}, latents={list(self.latents.shape)})"

    def to(self, device: torch.device | str) -> "Rollout":
        return self._map(lambda tensor: tensor.to(device=device))

    @staticmethod
    def cat(rollouts: Sequence["Rollout"]) -> "Rollout":
        """Join the rows of rollouts that have the same number of steps and size of latents."""
        return _join(rollouts, torch.cat)

    def replay(self, model_output: Tensor) -> Replay:
        """Score one step of each row: `rollout[:, step].replay(model_output)`."""
        if len(self.shape) != 1:
            raise ValueError(
                "replay needs one step for each row, as in rollout[:, step], "
                f"but this rollout has shape {list(self.shape)}"
            )
        check_latents(self.latents, model_output, self.next_latents)
        step = Transition(*self._coefficients.unbind(-1))
        # With a sample of the stored y's dtype, y is never rounded again.
        sample = self.latents.to(torch.promote_types(self.latents.dtype, self.next_latents.dtype))
        _, log_prob, mean = take_step(step, sample, model_output, self.next_latents, draw=False)
        std_dev = step.std_dev.reshape(*step.std_dev.shape, *[1] * (mean.dim() - 2))
        sqrt_dt = step.sqrt_dt[:, 0] if self.per_token_timesteps is None else step.sqrt_dt
        return Replay(log_prob, mean, std_dev.clone(), sqrt_dt.clone())

    def state_dict(self) -> dict[str, Any]:
        """Plain tensors, which `torch.load` reads with `weights_only=True`."""
        # A slice would be saved with all the memory that it was cut from.
        return {"version": _FORMAT_VERSION, **self._map(Tensor.clone)._tensors()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Rollout":
        if state.get("version") != _FORMAT_VERSION:
            raise ValueError(
                f"this compat reads rollouts of version {_FORMAT_VERSION}, "
                f"but the state's version is {state.get('version')!r}"
            )
        return cls(**{name: value for name, value in state.items() if name != "version"})

    def _tensors(self) -> dict[str, Tensor]:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Rollout":
        return Rollout(**{name: change(tensor) for name, tensor in self._tensors().items()})


def _join(parts: Sequence[Rollout], join: Callable[[list[Tensor]], Tensor]) -> Rollout:
    tensors = [part._tensors() for part in parts]
    layouts = {
        ", ".join(f"{name} {list(tensor.shape[1:])}" for name, tensor in part.items())
        for part in tensors
    }
    if len(layouts) != 1:
        raise ValueError(f"rollouts must be one or more of one layout, but got {sorted(layouts)}")
    with torch.autocast(parts[0].latents.device.type, enabled=False):
        return Rollout(**{name: join([part[name] for part in tensors]) for name in tensors[0]})


@dataclass(eq=False)
class Recording:
    """What `scheduler.record()` collects. Each pipeline call adds its rows to `rollout()`."""

    _noisy_only: bool
    _keep_means: bool
    _runs: list[list[Rollout]] = field(default_factory=lambda: [[]], repr=False)

    def rollout(self) -> Rollout:
        runs = [steps for steps in self._runs if steps]
        if not runs:
            kind = "step with noise" if self._noisy_only else "step"
            raise ValueError(f"the scheduler took no {kind} while it was recording")
        # Autograd cannot save a tensor that was made in inference mode.
        with torch.inference_mode(False):
            joined = [_join(steps, lambda tensors: torch.stack(tensors, 1)) for steps in runs]
            return joined[0] if len(joined) == 1 else Rollout.cat(joined)

    def _start_run(self) -> None:
        self._runs.append([])

    def _add(self, noisy: bool, step: Transition, **tensors: Tensor | None) -> None:
        if self._noisy_only and not noisy:
            return
        if not self._keep_means:
            del tensors["means"]
        # Pipelines and their callbacks may change latents in place.
        kept = {name: t.detach().clone() for name, t in tensors.items() if t is not None}
        shape = (len(kept["latents"]), step.sample_scale.shape[1])
        coefficients = torch.stack([part.detach().expand(shape) for part in step], -1)
        self._runs[-1].append(Rollout(_coefficients=coefficients, **kept))
