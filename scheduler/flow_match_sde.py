"""The SDE scheduler: diffusers' Euler scheduler, with noise and a log-probability for each step."""

import inspect
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import torch

# A pipeline's loader looks for `SchedulerMixin` in the module of the class that it loads.
from diffusers import FlowMatchEulerDiscreteScheduler, SchedulerMixin  # noqa: F401
from diffusers.configuration_utils import register_to_config
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from compat._ops.sde import Transition, take_step, token_sigmas, transition
from compat.scheduler import _arguments
from compat.scheduler._arguments import Generators, UnsetLevel, UnsetType
from compat.scheduler._schedule import SigmasCache, check_steps, column, find_steps, to_device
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


class FlowMatchSDEDiscreteScheduler(FlowMatchEulerDiscreteScheduler):  # type: ignore[misc]
    """A scheduler that samples a flow model with noise, and scores each step for RL training.

    It can replace `FlowMatchEulerDiscreteScheduler` in a diffusers pipeline. The arguments before
    `sde_type` are that class's and shape the schedule as they do there, but `stochastic_sampling`
    has no effect. All the arguments are saved in the config.

    Args:
        sde_type: The type of step: `"sde"` (Flow-GRPO), `"dance_sde"` (DanceGRPO) or `"cps"`.
        noise_level: How much noise a step adds. 0 gives Euler's step.
        sde_window: Step indices `(start, end)`, so that only steps with `start <= index < end` add
            noise. `None` means every step.

    Attributes:
        generator: The source of noise for calls that pass none, as pipelines do. It is a
            `torch.Generator`, a list with one for each row, or `None`, and is not in the config.
    """

    _step_index: int | None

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
        sde_window: Sequence[int] | None = None,
    ) -> None:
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
            noise_level=_arguments.checked_level(noise_level),
            sde_window=_arguments.checked_window(sde_window),
            _use_default_values=unset,
        )
        self.generator: Generators = None
        self._cache = SigmasCache()
        self._recordings: list[Recording] = []

    def __getstate__(self) -> dict[str, Any]:
        # Nothing would end a copy's recordings.
        return {**vars(self), "_recordings": []}

    @classmethod
    def extract_init_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Pick the settings out of a config as diffusers does, and read `flow_shift` as `shift`."""
        # Wan ships with UniPC, which has its own name for the shift.
        if "flow_shift" in kwargs:
            kwargs.setdefault("shift", kwargs.pop("flow_shift"))
        settings, *others = super().extract_init_dict(config_dict, **kwargs)
        if config_dict.get("use_flow_sigmas") and "flow_shift" in config_dict:
            settings.setdefault("shift", config_dict["flow_shift"])
        return settings, *others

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
                over the settings `noise_level` and `sde_window`, which hold otherwise.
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
        index = self._first_index(timestep) if self._step_index is None else self._step_index
        check_steps([index], self.sigmas)
        step = self._transition(
            [index], sample, per_token_timesteps, noise_level, sde_type, include_logprob_normalizer
        )
        y, log_prob, mean = self._draw_or_score(step, sample, model_output, prev_sample, generator)
        for recording in self._recordings:
            if self._step_index is None:
                recording._start_run()
            noisy = isinstance(noise_level, Tensor) or self._levels([index], noise_level)[0] > 0
            recording._add(
                noisy,
                step,
                latents=sample,
                next_latents=y,
                timesteps=to_device(self._timestep_at(index), y.device).expand(len(y)),
                log_probs=log_prob,
                means=mean,
                per_token_timesteps=per_token_timesteps,
            )
        self._step_index = index + 1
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
            timestep: One of `timesteps` for all rows, or a tensor `[rows]` of them. A value that
                the schedule repeats means its second place. `None` means the step that `step` would
                take next.
            generator: The source of the noise, or a list with one for each row. `None` means the
                scheduler's `generator`.
            per_token_timesteps: A timestep for each token, `[rows, tokens]`, for latents
                `[rows, tokens, channels]`. Each token moves to the next sigma below its own, the
                velocity's sign is reversed as in diffusers, and tokens at 0 stay.
            noise_level: A level of 0 or more, or a tensor with one for each row. If passed, it wins
                over the settings `noise_level` and `sde_window`, which hold otherwise.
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
                none is given, or the shapes differ.
        """
        _arguments.check_latents(sample, model_output, prev_sample)
        per_token = per_token_timesteps is not None
        windowed = self.config.sde_window is not None and isinstance(noise_level, UnsetLevel)
        # Tokens bring their own times, so only the window needs the step's index.
        needs_no_index = per_token and timestep is None and not windowed
        steps = [0] if needs_no_index else self._replayed_indices(timestep, len(sample))
        step = self._transition(
            steps, sample, per_token_timesteps, noise_level, sde_type, include_logprob_normalizer
        )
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
            noisy_only: Whether to leave out steps whose noise level is 0. A step that was given a
                tensor of levels is always kept.
            keep_means: Whether to keep each step's mean too.

        Yields:
            The recording, whose `rollout()` returns the steps so far, inside the block or after.
        """
        recording = Recording(noisy_only, keep_means)
        self._recordings.append(recording)
        try:
            yield recording
        finally:
            self._recordings.remove(recording)

    def _checked_sigmas(self) -> Tensor:
        sigmas = torch.as_tensor(self.sigmas)
        self._cache.check(sigmas)
        return sigmas

    def _timestep_at(self, index: int) -> Tensor:
        if index >= len(self.timesteps):
            raise ValueError("the scheduler's timesteps are fewer than the steps of its sigmas")
        return torch.as_tensor(self.timesteps[index])

    def _first_index(self, timestep: float | Tensor) -> int:
        """Return the index of a run's first step: `begin_index`, or else that of `timestep`."""
        if self.begin_index is not None:
            return int(self.begin_index)
        self._checked_sigmas()  # A NaN there is the cause of any failure to find the timestep.
        steps = set(find_steps(self.timesteps, timestep))
        if len(steps) != 1:
            raise ValueError(f"step takes one timestep for all rows, not {timestep}")
        return steps.pop()

    def _replayed_indices(self, timestep: float | Tensor | None, rows: int) -> list[int]:
        """Return the index of each row's step, or one for all rows."""
        sigmas = self._checked_sigmas()
        if timestep is not None:
            steps = find_steps(self.timesteps, timestep)
        elif self._step_index is not None:
            steps = [self._step_index]
        else:
            raise ValueError("timestep must be given, since no step has been taken yet")
        if len(steps) not in (1, rows):
            raise ValueError(f"timestep has {len(steps)} values, but sample has {rows} rows")
        check_steps(steps, sigmas)
        return steps

    def _level_and_window(self, noise_level: float) -> tuple[float, tuple[int, int] | None]:
        """Return the noise level and the window of steps that hold for a call."""
        if not isinstance(noise_level, UnsetLevel):
            return _arguments.checked_level(noise_level), None
        window = _arguments.checked_window(self.config.sde_window)
        return _arguments.checked_level(self.config.noise_level), window

    def _levels(self, steps: list[int], noise_level: float) -> list[float]:
        """Return the noise level at each of these steps, which is 0 outside the window."""
        level, window = self._level_and_window(noise_level)
        if window is not None and window[0] >= len(self.sigmas) - 1:
            warnings.warn(f"sde_window {window} starts after the last step", stacklevel=1)
        return [level if window is None or step in range(*window) else 0.0 for step in steps]

    def _transition(
        self,
        steps: list[int],
        sample: Tensor,
        token_timesteps: Tensor | None,
        noise_level: float | Tensor,
        sde_type: str,
        normalise: bool,
    ) -> Transition:
        """Return the coefficients of these steps, on the device of `sample`."""
        device, inverted = sample.device, bool(self.config.invert_sigmas)
        sigmas, per_token = self._checked_sigmas(), token_timesteps is not None
        kind = _arguments.checked_type(
            self.config.sde_type if isinstance(sde_type, UnsetType) else sde_type
        )

        def build(steps: list[int]) -> Transition:
            schedule = to_device(sigmas.float(), device)
            schedule = 1 - schedule if inverted else schedule
            if token_timesteps is None:
                places = column(steps, torch.int64, device)
                ends = schedule[places], schedule[places + 1]
            else:
                _arguments.check_token_timesteps(token_timesteps, sample, inverted)
                if token_timesteps.dtype.itemsize == 2:  # Refuses a dtype that merges timesteps.
                    find_steps(self.timesteps, token_timesteps.new_empty(0))
                times = to_device(token_timesteps, device)
                ends = token_sigmas(schedule, times, self.config.num_train_timesteps)
            if isinstance(noise_level, Tensor):
                level = to_device(_arguments.checked_row_levels(noise_level, len(sample)), device)
            else:
                level = column(self._levels(steps, noise_level), torch.float32, device)
            return transition(kind, schedule, *ends, level.float(), normalise, inverted, per_token)

        if per_token or isinstance(noise_level, Tensor):
            return build(steps)
        # The formulas are dozens of tiny ops, so they run once for the whole schedule.
        table = self._cache.table(
            sigmas,
            (kind, self._level_and_window(noise_level), normalise, inverted, device),
            lambda: torch.stack(build(list(range(len(sigmas) - 1)))),
        )
        indices = column(steps, torch.int64, device)[:, 0]
        return Transition(*table.index_select(1, indices).unbind())

    def _draw_or_score(
        self,
        step: Transition,
        sample: Tensor,
        model_output: Tensor,
        prev_sample: Tensor | None,
        generator: Generators,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next latents, drawn unless given, with their log-probability and mean."""
        if prev_sample is not None:
            return take_step(step, sample, model_output, prev_sample, draw=False)
        chosen = self.generator if generator is None else generator
        generator = _arguments.checked_generator(chosen, len(sample))
        noise = randn_tensor(sample.shape, generator, sample.device, torch.float32)
        return take_step(step, sample, model_output, noise, draw=True)


def _shaped_std_dev(step: Transition, sample: Tensor, keep_axes: bool) -> Tensor:
    """Return the step's `std_dev` with the axes of `sample`, or with none if it may be a scalar."""
    std_dev = step.std_dev.clone()  # It shares its memory with scales that backward needs.
    if std_dev.numel() == 1 and not keep_axes:
        return std_dev.reshape(())
    return std_dev.reshape(*std_dev.shape, *[1] * (sample.dim() - 2))
