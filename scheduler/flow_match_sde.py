"""The SDE scheduler: diffusers' Euler scheduler, with noise and a log-probability for each step."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import torch

# A pipeline's loader looks for `SchedulerMixin` in the module of the class that it loads.
from diffusers import SchedulerMixin  # noqa: F401
from diffusers.configuration_utils import register_to_config
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from compat._ops.sde import Transition, spread_over, take_step
from compat.scheduler import _arguments, _noise, _solver
from compat.scheduler._arguments import Generators, UnsetLevel, UnsetType
from compat.scheduler._base import SchedulerBase
from compat.scheduler._config import check_settings
from compat.scheduler._schedule import SigmasCache, check_steps, to_device
from compat.scheduler.rollout import Recording

__all__ = ["FlowMatchSDEDiscreteScheduler", "FlowMatchSDEDiscreteSchedulerOutput"]

_NOISE_LEVEL = UnsetLevel(0.7)
_SDE_TYPE = UnsetType("sde")


@dataclass
class FlowMatchSDEDiscreteSchedulerOutput(BaseOutput):  # type: ignore[misc]
    """The result of one `step` of the scheduler.

    Attributes:
        prev_sample: The next latents, in the shape of `sample`. They keep a 16-bit dtype that
            `sample` and `model_output` share, and are otherwise float32, as the other fields are.
        log_prob: Their log-probability, `[rows]`, as a mean over each row's values. In `"cps"` it
            is minus the mean squared distance from the mean, and in the other types it is 0 for a
            step without noise. It is `None` if it was not asked for.
        prev_sample_mean: The mean around which they are drawn, in the shape of `sample`.
        std_dev_t: The noise's standard deviation, which in `"sde"` is divided by the square root of
            the step's fall in sigma. It broadcasts with `sample`.
    """

    prev_sample: Tensor
    log_prob: Tensor | None
    prev_sample_mean: Tensor
    std_dev_t: Tensor


class FlowMatchSDEDiscreteScheduler(SchedulerBase):
    """A scheduler that samples a flow model with noise, and scores each step for RL training.

    It can replace `FlowMatchEulerDiscreteScheduler` in a diffusers pipeline. The arguments before
    `sde_type` are that class's and shape the schedule as they do there, but `stochastic_sampling`
    has no effect. All the arguments are saved in the config.

    Args:
        sde_type: The type of step: `"sde"` (Flow-GRPO), `"dance_sde"` (DanceGRPO) or `"cps"`.
        noise_level: How much noise a step adds. 0 gives Euler's step.
        sde_window: Step indices `(start, end)`, so that only steps with `start <= index < end` add
            noise, or a list with such a pair for each row. `None` means every step.
        sde_steps: The indices of the only steps that add noise, instead of `sde_window`.
        noise_level_per_step: A level for each step, which holds instead of `noise_level`.
        noise_level_per_row: A level for each row, which holds instead of `noise_level`.
        count_from_first_step: Whether the settings above call a run's first step 0, and not the
            schedule's. The two differ in image-to-image.
        dpm_solver: The steps that DPM-Solver++ takes instead of Euler's method: those `"after"` a
            row's last noisy step, all those `"outside"` its noisy steps, or `None`.
        tail_steps: The most steps that may follow the last noisy one. `set_timesteps` makes fewer
            and longer steps there if it must.
        use_unipc_sigmas: Whether the schedule is that of UniPC, with which Wan ships.

    Attributes:
        generator: The source of noise for calls that pass none, as pipelines do. It is a
            `torch.Generator`, a list with one for each row, or `None`, and is not in the config.
    """

    _earlier: _solver.Earlier | None = None

    # diffusers finds the settings by this signature, so it repeats the parent's.
    @register_to_config  # type: ignore[untyped-decorator]
    def __init__(
        self,
        num_train_timesteps: int = 1000,
        shift: float = 1.0,
        use_dynamic_shifting: bool = False,
        base_shift: float | None = 0.5,
        max_shift: float | None = 1.15,
        base_image_seq_len: int = 256,
        max_image_seq_len: int = 4096,
        invert_sigmas: bool = False,
        shift_terminal: float | None = None,
        use_karras_sigmas: bool = False,
        use_exponential_sigmas: bool = False,
        use_beta_sigmas: bool = False,
        time_shift_type: Literal["exponential", "linear"] = "exponential",
        stochastic_sampling: bool = False,
        *,
        sde_type: str = "sde",
        noise_level: float = 0.7,
        sde_window: Sequence[int] | Sequence[Sequence[int]] | None = None,
        sde_steps: Sequence[int] | None = None,
        noise_level_per_step: Sequence[float] | None = None,
        noise_level_per_row: Sequence[float] | None = None,
        count_from_first_step: bool = False,
        dpm_solver: Literal["after", "outside"] | None = None,
        tail_steps: int | None = None,
        use_unipc_sigmas: bool = False,
    ) -> None:
        check_settings(self.config)
        inherited = inspect.signature(super().__init__).parameters
        given = {name: self.config[name] for name in inherited if name in self.config}
        super().__init__(**given)
        # `from_config` drops what this list names, and diffusers lists positional arguments too.
        unset = [
            name
            for name in self.config.get("_use_default_values", [])
            if name in given and given[name] == inherited[name].default
        ]
        self.register_to_config(
            sde_type=_arguments.checked_type(sde_type),
            **self._plan()._asdict(),
            _use_default_values=unset,
        )
        self.generator: Generators = None
        self._cache = SigmasCache()
        self._recordings: list[Recording] = []

    def __getstate__(self) -> dict[str, Any]:
        earlier = self._earlier and (self._earlier[0], self._earlier[1].detach())
        # Nothing would end a copy's recordings.
        return {**vars(self), "_recordings": [], "_checked": None, "_earlier": earlier}

    def step(
        self,
        model_output: Tensor,
        timestep: float | Tensor,
        sample: Tensor,
        s_churn: float = 0.0,
        s_tmin: float = 0.0,
        s_tmax: float = math.inf,
        s_noise: float = 1.0,
        generator: Generators = None,
        per_token_timesteps: Tensor | None = None,
        return_dict: bool = True,
        noise_level: float | Tensor = _NOISE_LEVEL,
        prev_sample: Tensor | None = None,
        sde_type: str = _SDE_TYPE,
        return_logprobs: bool = True,
        include_logprob_normalizer: bool = True,
    ) -> FlowMatchSDEDiscreteSchedulerOutput | tuple[Tensor, Tensor | None, Tensor, Tensor]:
        """Draw the next latents, or score given ones, and advance the scheduler by one step.

        Gradients reach `sample` and `model_output`. In `log_prob`, the next latents are a constant.

        Args:
            model_output: The model's velocity, in the shape of `sample`.
            timestep: One of `timesteps`, as a float or a floating tensor. Only the first call after
                `set_timesteps` looks it up, and later ones count on from there.
            sample: The current latents, `[rows, ...]`.
            s_churn: Accepted and ignored.
            s_tmin: Accepted and ignored.
            s_tmax: Accepted and ignored.
            s_noise: Accepted and ignored.
            generator: The source of the noise, or a list with one for each row. `None` means the
                scheduler's `generator`.
            per_token_timesteps: A timestep for each token, `[rows, tokens]`, for latents
                `[rows, tokens, channels]`. Each token moves to the next sigma below its own, the
                velocity's sign is reversed as in diffusers, and tokens at 0 stay.
            return_dict: Whether to return an output object, instead of a tuple of its four fields.
            noise_level: A level of 0 or more, or a tensor with one for each row. If passed, it wins
                over every setting of the noise's level and place, which hold otherwise.
            prev_sample: Next latents to score instead of drawing any, in the shape of `sample`.
            sde_type: The type of step. If it is not passed, the setting of this name holds.
            return_logprobs: Whether to return `log_prob`, instead of `None` in its place.
            include_logprob_normalizer: Whether `log_prob` has the Gaussian's constant terms.
                `"cps"` never has them.

        Returns:
            `prev_sample`, `log_prob`, `prev_sample_mean` and `std_dev_t`, which
                `FlowMatchSDEDiscreteSchedulerOutput` describes.

        Raises:
            ValueError: If `timestep` is an integer or cannot be found, the schedule has ended, or
                the shapes differ.
        """
        if isinstance(timestep, Integral) or (
            isinstance(timestep, Tensor) and not timestep.is_floating_point()
        ):
            raise ValueError("timestep must be one of `scheduler.timesteps`, not an integer")
        _arguments.check_latents(sample, model_output, prev_sample)
        starts = self._step_index is None
        index = self._first_index(timestep) if self._step_index is None else self._step_index
        check_steps([index], self.sigmas)
        first = index if starts else self._first_step
        process = self._process(sample, first, noise_level, sde_type, include_logprob_normalizer)
        if starts and index > 0:
            self._refuse_a_short_tail()
            _noise.warn_of_skipped_steps(process.plan, index)
        step = self._transition(process, [index], sample, per_token_timesteps, noise_level)
        earlier, sigmas = None if starts else self._earlier, torch.as_tensor(self.sigmas)
        step, carry = _solver.raise_order(
            process, index, step, sample, earlier, self._cache, sigmas
        )
        drawn = self._draw_or_score(step, sample, model_output, prev_sample, generator, carry)
        y, log_prob, mean = drawn
        for recording in self._recordings:
            if starts:
                recording._start_run()
            recording._add(
                step,
                quiet=not process.grid.levels[index].any(),
                exempt=isinstance(noise_level, Tensor),
                latents=sample,
                next_latents=y,
                timesteps=to_device(self._timestep_at(index), y.device).expand(len(y)),
                log_probs=log_prob,
                step_indices=log_prob.new_full((len(y),), index, dtype=torch.int64),
                means=mean,
                per_token_timesteps=per_token_timesteps,
                _carries=carry,
            )
        foreseen = isinstance(noise_level, UnsetLevel)
        self._earlier = _solver.remember(process, index, step, sample, model_output, foreseen)
        self._step_index, self._first_step = index + 1, first
        std_dev = _shaped_std_dev(step, sample, per_token_timesteps is not None)
        result = (y, log_prob if return_logprobs else None, mean, std_dev)
        return FlowMatchSDEDiscreteSchedulerOutput(*result) if return_dict else result

    def sample_previous_step(
        self,
        sample: Tensor,
        model_output: Tensor,
        timestep: float | Tensor | None = None,
        generator: Generators = None,
        per_token_timesteps: Tensor | None = None,
        noise_level: float | Tensor = _NOISE_LEVEL,
        prev_sample: Tensor | None = None,
        sde_type: str = _SDE_TYPE,
        return_logprobs: bool = True,
        return_sqrt_dt: bool = False,
        include_logprob_normalizer: bool = True,
    ) -> tuple[Any, ...]:
        """Draw or score a step at any timestep of the schedule, without advancing the scheduler.

        A trainer replays a stored step with it, by passing `prev_sample`. It takes its two tensors
        in the opposite order to `step`, has the same gradients, and is not recorded.

        Args:
            sample: The current latents, `[rows, ...]`.
            model_output: The model's velocity for them, in the shape of `sample`.
            timestep: One of `timesteps` for all rows, or a tensor `[rows]` of them. If the
                schedule has a value more than once, it means the second of those steps. `None`
                means the step that `step` would take next.
            generator: The source of the noise, or a list with one for each row. `None` means the
                scheduler's `generator`.
            per_token_timesteps: A timestep for each token, `[rows, tokens]`, for latents
                `[rows, tokens, channels]`. Each token moves to the next sigma below its own, the
                velocity's sign is reversed as in diffusers, and tokens at 0 stay.
            noise_level: A level of 0 or more, or a tensor with one for each row. If passed, it wins
                over every setting of the noise's level and place, which hold otherwise.
            prev_sample: Next latents to score instead of drawing any, in the shape of `sample`.
            sde_type: The type of step. If it is not passed, the setting of this name holds.
            return_logprobs: Whether to return `log_prob`, instead of `None` in its place.
            return_sqrt_dt: Whether to return `sqrt_dt` too.
            include_logprob_normalizer: Whether `log_prob` has the Gaussian's constant terms.
                `"cps"` never has them.

        Returns:
            A tuple of the four fields of `FlowMatchSDEDiscreteSchedulerOutput`. If it was asked
                for, `sqrt_dt` follows, which is the square root of the fall in sigma. It is
                `[rows]`, or `[1]` for a single `timestep`, or `[rows, tokens]` with
                `per_token_timesteps`.

        Raises:
            ValueError: If a timestep is not in the schedule, one is needed before any `step` and
                none is given, or the shapes differ. Also if the step needs what only a `Rollout`
                keeps: a row's own settings, or the earlier step of `dpm_solver`.
        """
        _arguments.check_latents(sample, model_output, prev_sample)
        per_token = per_token_timesteps is not None
        first = self.begin_index if self._step_index is None else self._first_step
        process = self._process(sample, first, noise_level, sde_type, include_logprob_normalizer)
        plan = process.plan
        if plan.rows and isinstance(noise_level, UnsetLevel):
            raise ValueError(
                f"{' and '.join(plan.rows)} cannot follow rows that a trainer has reordered; "
                "pass noise_level, or record the steps and use Rollout.replay"
            )
        # Tokens bring their own times, so only a level that varies needs the step's index.
        varies = plan.sde_window or plan.sde_steps or plan.noise_level_per_step
        needs_no_index = per_token and timestep is None and not varies
        steps = [0] if needs_no_index else self._replayed_indices(timestep, len(sample))
        if plan.dpm_solver and process.uses_solver(steps):
            raise ValueError(
                "a step of dpm_solver depends on the step before it, which sample_previous_step "
                "does not have; record the steps and use Rollout.replay"
            )
        step = self._transition(process, steps, sample, per_token_timesteps, noise_level)
        y, log_prob, mean = self._draw_or_score(step, sample, model_output, prev_sample, generator)
        std_dev = _shaped_std_dev(step, sample, per_token or timestep is not None)
        result = (y, log_prob if return_logprobs else None, mean, std_dev)
        if not return_sqrt_dt:
            return result
        if per_token:
            sqrt_dt = step.sqrt_dt.clone()
        elif timestep is not None:
            sqrt_dt = step.sqrt_dt[:, 0].clone()
        else:
            sqrt_dt = step.sqrt_dt[:, 0].repeat(len(y))
        return *result, sqrt_dt

    @contextmanager
    def record(self, *, noisy_only: bool = False, keep_means: bool = False) -> Iterator[Recording]:
        """Record each `step` that is taken inside a `with` block.

        Args:
            noisy_only: Whether each row keeps only its steps that add noise. A step that was passed
                a tensor as `noise_level` is always kept.
            keep_means: Whether to keep each step's mean too, which `guard_log_ratio` needs.

        Yields:
            The recording, whose `rollout()` returns the steps so far, inside the block or after.
        """
        recording = Recording(noisy_only, keep_means)
        self._recordings.append(recording)
        try:
            yield recording
        finally:
            self._recordings.remove(recording)

    def _draw_or_score(
        self,
        step: Transition,
        sample: Tensor,
        model_output: Tensor,
        prev_sample: Tensor | None,
        generator: Generators,
        carry: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next latents, drawn unless given, with their log-probability and mean."""
        if prev_sample is not None:
            return take_step(step, sample, model_output, prev_sample, draw=False, carry=carry)
        noise = _unit_noise(sample, self.generator if generator is None else generator)
        return take_step(step, sample, model_output, noise, draw=True, carry=carry)


def _unit_noise(sample: Tensor, generator: Generators) -> Tensor:
    """Return the float32 noise that diffusers draws for `sample`, on its device."""
    checked = _arguments.checked_generator(generator, len(sample))
    first = checked[0] if isinstance(checked, list) else checked
    # diffusers' own copy from a generator on the host would wait for the device.
    place = first.device if first is not None and first.device.type == "cpu" else sample.device
    return to_device(randn_tensor(sample.shape, checked, place, torch.float32), sample.device)


def _shaped_std_dev(step: Transition, sample: Tensor, keep_axes: bool) -> Tensor:
    """Return the step's `std_dev` with the axes of `sample`, or with none if it may be a scalar."""
    std_dev = step.std_dev.clone()  # It shares its memory with scales that backward needs.
    if std_dev.numel() == 1 and not keep_axes:
        return std_dev.reshape(())
    return spread_over(std_dev, sample)
