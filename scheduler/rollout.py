"""Trajectories that were recorded from a pipeline, kept as a trainer needs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor

from compat._base.torch_private import register_named_tuple
from compat._ops.sde import Transition, is_noise, spread_over, take_step
from compat.scheduler import _formats
from compat.scheduler._arguments import check_latents
from compat.scheduler._replay import Inputs, ReplayBase
from compat.scheduler._schedule import to_device

__all__ = ["Recording", "Replay", "Rollout"]


# Stored replays name this module, and `torch.load` admits a class only by the one that defines it.
class Replay(ReplayBase):
    """A recorded step, scored under a new model output. Every result is float32.

    It unpacks into the four attributes below. The rest is computed only when it is asked for.

    Attributes:
        log_prob: The log-probability of the recorded next latents, `[rows]`. It has a gradient for
            the model output.
        prev_sample_mean: The step's new mean, in the latents' shape. It has that gradient too.
        std_dev_t: The step's `std_dev_t`, which broadcasts with the latents.
        sqrt_dt: The square root of the step's fall in sigma, `[rows]`, or `[rows, tokens]` if
            tokens had their own timesteps.
    """


# torch 2.6 takes a subclass of a named tuple for a leaf, and would miss the tensors in it.
register_named_tuple(Replay, serialized_type_name="compat.scheduler.Replay")


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """The recorded steps of a batch of trajectories, as `Recording.rollout` returns them.

    Every tensor starts with the axes `[rows, steps]`, which indexing selects. Each step carries its
    own coefficients, so replay needs no scheduler and stays right after the schedule changes.

    Attributes:
        latents: What went into each step, `[rows, steps, ...]`.
        next_latents: What came out of each step, in the same shape.
        timesteps: Each step's value of the scheduler's `timesteps`, `[rows, steps]`.
        log_probs: The log-probability of `next_latents` when they were drawn, `[rows, steps]`.
        means: Each step's mean in the latents' shape, or `None` without `keep_means`.
        per_token_timesteps: Each token's timestep, `[rows, steps, tokens]`, or `None` if unused.
        step_indices: Each step's index in the whole schedule, `[rows, steps]`, or `None` if any row
            is from a rollout that release 0.1.0 stored.
    """

    latents: Tensor
    next_latents: Tensor
    timesteps: Tensor
    log_probs: Tensor
    _coefficients: Tensor
    means: Tensor | None = None
    per_token_timesteps: Tensor | None = None
    step_indices: Tensor | None = None
    # What DPM-Solver++ took from the step before, in the latents' shape. `None` stands for zeros.
    _carries: Tensor | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = _formats.VERSION if "step_indices" in state else 1
        vars(self).update(_formats.upgraded(state, version))

    @property
    def noisy(self) -> Tensor:
        """Whether each step added noise, `[rows, steps]`. Only such a step can be trained on."""
        return is_noise(self._transition().noise_scale).any(-1)

    @property
    def shape(self) -> torch.Size:
        """The leading axes that every tensor has: `[rows, steps]`, or what indexing left."""
        return self.log_probs.shape

    def __len__(self) -> int:
        """Return the size of the first axis, which is the number of rows."""
        return len(self.log_probs)

    def __getitem__(self, index: Any) -> "Rollout":
        """Return a rollout of the rows and steps that `index` selects, by torch's rules.

        `rollout[:, 2]` is step 2 of every row, and `rollout[rows, steps]` with two tensors takes a
        step of its own from each row. With one axis left, the tensors are contiguous.

        Raises:
            IndexError: If the index has an ellipsis, or reaches past the rows and steps.
        """
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is Ellipsis for part in parts):
            raise IndexError("index a Rollout by its rows and steps, without an ellipsis")
        # This also refuses an index that reaches past the rows and steps.
        if self.log_probs[index].dim() != 1:
            return self._map(lambda tensor: tensor[index])
        # A model rounds strided latents otherwise than those which the pipeline gave it.
        with torch.inference_mode(False):
            return self._map(lambda tensor: tensor[index].contiguous())

    def __repr__(self) -> str:
        return f"Rollout(shape={list(self.shape)}, latents={list(self.latents.shape)})"

    def to(self, device: torch.device | str) -> "Rollout":
        """Return a rollout with every tensor on `device`."""
        return self._map(lambda tensor: tensor.to(device=device))

    @staticmethod
    def cat(rollouts: Sequence["Rollout"]) -> "Rollout":
        """Return one rollout with the rows of all, in order.

        Raises:
            ValueError: If there are none, or they differ in their steps, latents or optional
                fields.
        """
        return _join(rollouts, torch.cat)

    def replay(self, model_output: Tensor) -> Replay:
        """Score one recorded step of each row under a new model output.

        Select the step first, as in `rollout[:, step].replay(model_output)`. The output that was
        recorded gives exactly `log_probs` again.

        Args:
            model_output: The model's velocity for `latents`, in their shape, `[rows, ...]`. Compute
                it as the pipeline did, guidance included.

        Returns:
            The new log-probability and mean, with the step's scales and the terms of the losses.

        Raises:
            ValueError: If `shape` has other than one axis, or `model_output` does not fit.
        """
        if len(self.shape) != 1:
            raise ValueError(
                "replay needs one step for each row, as in rollout[:, step], "
                f"but this rollout has shape {list(self.shape)}"
            )
        check_latents(self.latents, model_output, self.next_latents)
        step = self._transition()
        # With a sample of the stored y's dtype, y is never rounded again.
        sample = self.latents.to(torch.promote_types(self.latents.dtype, self.next_latents.dtype))
        _, log_prob, mean = take_step(
            step, sample, model_output, self.next_latents, draw=False, carry=self._carries
        )
        sqrt_dt = step.sqrt_dt[:, 0] if self.per_token_timesteps is None else step.sqrt_dt
        replay = Replay(log_prob, mean, spread_over(step.std_dev, mean).clone(), sqrt_dt.clone())
        replay._inputs = Inputs(
            step,
            model_output,
            self.latents,
            self.next_latents,
            self.timesteps,
            self.log_probs,
            self.means,
            self.per_token_timesteps,
        )
        return replay

    def state_dict(self) -> dict[str, Any]:
        """Return copies of the tensors and a `version`, which load with `weights_only=True`."""
        # A slice would be saved with all the memory that it was cut from.
        return {"version": _formats.VERSION, **self._map(Tensor.clone)._tensors()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Rollout":
        """Return the rollout whose `state_dict` is `state`.

        Raises:
            ValueError: If the state has a version that this compat does not know.
        """
        tensors = {name: value for name, value in state.items() if name != "version"}
        return cls(**_formats.upgraded(tensors, state.get("version")))

    def _transition(self) -> Transition:
        return Transition(*self._coefficients.unbind(-1))

    def _tensors(self) -> dict[str, Tensor]:
        """Return the fields that are not `None`, by name."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Rollout":
        """Return a rollout with `change` applied to every tensor."""
        return Rollout(**{name: change(tensor) for name, tensor in self._tensors().items()})


def _join(parts: Sequence[Rollout], join: Callable[[list[Tensor]], Tensor]) -> Rollout:
    """Combine rollouts of one layout by calling `join` on each field's tensors."""
    tensors = [part._tensors() for part in parts]
    if any("step_indices" not in part for part in tensors):
        for part in tensors:
            part.pop("step_indices", None)
    if any("_carries" in part for part in tensors):
        for part in tensors:
            zeros = part["log_probs"].new_zeros(()).expand_as(part["latents"])
            part.setdefault("_carries", zeros)
    layouts = {
        ", ".join(f"{name} {list(tensor.shape[1:])}" for name, tensor in part.items())
        for part in tensors
    }
    if len(layouts) != 1:
        raise ValueError(f"rollouts must be one or more of one layout, but got {sorted(layouts)}")
    with torch.autocast(parts[0].latents.device.type, enabled=False):
        return Rollout(**{name: join([part[name] for part in tensors]) for name in tensors[0]})


def _narrowed(run: Rollout, wanted: Tensor, width: int) -> Rollout:
    """Return each row's `wanted` steps in order, filled up to `width` with its other steps."""
    if width >= run.shape[1]:
        return run
    chosen = wanted.argsort(dim=1, descending=True, stable=True)[:, :width].sort(1).values
    device = run.log_probs.device
    rows, steps = torch.arange(len(run), device=device)[:, None], to_device(chosen, device)
    if run.noisy[rows, steps].all():  # DPM-Solver++ takes no step that has noise.
        run = replace(run, _carries=None)
    return run[rows, steps]


@dataclass(eq=False)
class Recording:
    """The steps that a scheduler's `record()` has collected, as detached copies."""

    _noisy_only: bool
    _keep_means: bool
    _runs: list[list[Rollout]] = field(default_factory=lambda: [[]], repr=False)
    # The steps that `noisy_only` leaves alone.
    _exempt: tuple[Rollout, ...] = field(default=(), repr=False)

    def rollout(self) -> Rollout:
        """Return the steps so far as one `Rollout`, with the rows of each pipeline call in turn.

        With `noisy_only`, each row has its own noisy steps, in order. A row that has fewer than the
        others is filled up with steps that had no noise, which `Rollout.noisy` marks. A call whose
        noise levels are all 0 then adds no rows.

        Raises:
            ValueError: If no step was recorded, or the calls differ in their steps or latents.
        """
        calls = [steps for steps in self._runs if steps]
        # Autograd cannot save a tensor that was made in inference mode.
        with torch.inference_mode(False):
            runs = [_join(steps, lambda tensors: torch.stack(tensors, 1)) for steps in calls]
            if self._noisy_only and any(len(run) and not run.log_probs.is_meta for run in runs):
                runs = self._noisy_parts(calls, runs)
            if not runs:
                kind = "step with noise" if self._noisy_only else "step"
                raise ValueError(f"the scheduler took no {kind} while it was recording")
            counts = [run.shape[1] for run in runs]
            if len(set(counts)) > 1:
                raise ValueError(
                    f"the recorded calls kept different numbers of steps, {counts}, "
                    "but a rollout has one layout; record each call in a block of its own"
                )
            return runs[0] if len(runs) == 1 else Rollout.cat(runs)

    def _noisy_parts(self, calls: list[list[Rollout]], runs: list[Rollout]) -> list[Rollout]:
        """Return the runs, cut to as many steps as any row has with noise, or none if none has."""
        # A level above 0 does not make noise at every sigma, and `step` could not wait to see.
        wanted = [
            run.noisy.cpu() | torch.tensor([step in self._exempt for step in steps], device="cpu")
            for steps, run in zip(calls, runs, strict=True)
        ]
        width = int(torch.cat([each.sum(1) for each in wanted]).max())
        return [_narrowed(*each, width) for each in zip(runs, wanted, strict=True)] if width else []

    def _start_run(self) -> None:
        """Begin the steps of another pipeline call, whose rows follow the earlier ones."""
        self._runs.append([])

    def _add(self, step: Transition, quiet: bool, exempt: bool, **tensors: Tensor | None) -> None:
        """Keep copies of one step's tensors and coefficients, unless it is to be left out.

        Args:
            step: The coefficients.
            quiet: Whether every row's noise level is 0.
            exempt: Whether to keep it in spite of `noisy_only`.
            **tensors: The fields of a `Rollout`.
        """
        if self._noisy_only and quiet and not exempt:
            return
        if not self._keep_means:
            del tensors["means"]
        # Pipelines and their callbacks may change latents in place.
        kept = {name: t.detach().clone() for name, t in tensors.items() if t is not None}
        shape = (len(kept["latents"]), step.sample_scale.shape[1])
        coefficients = torch.stack([part.detach().expand(shape) for part in step], -1)
        self._runs[-1].append(Rollout(_coefficients=coefficients, **kept))
        if exempt:
            self._exempt += (self._runs[-1][-1],)
