"""The scheduler's settings and schedule, and the coefficients that follow. It takes no step."""

import json
import operator
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch import Tensor

from compat._ops.sde import Transition
from compat.scheduler import _arguments
from compat.scheduler._arguments import UnsetLevel, UnsetType
from compat.scheduler._config import check_flow_shift, check_settings, frozen
from compat.scheduler._noise import NoisePlan, checked_plan, lay_out, warn_of_ranges
from compat.scheduler._process import Process
from compat.scheduler._schedule import SigmasCache, check_steps, find_steps
from compat.scheduler._spacing import spread_tail, unipc_schedule

_DEFAULTS = NoisePlan()._asdict()
_CHANGED_SCHEDULE = (
    "This config comes from a scheduler with use_flow_sigmas, such as Wan's UniPC, but the sigmas "
    "will be spaced as Euler's scheduler does, which ends at a much lower timestep. Pass "
    "use_unipc_sigmas=True to keep UniPC's schedule, or False to keep Euler's without this warning"
)


class SchedulerBase(FlowMatchEulerDiscreteScheduler):  # type: ignore[misc]
    """diffusers' Euler scheduler, with checked settings and two more kinds of schedule."""

    sigmas: Tensor
    timesteps: Tensor
    _step_index: int | None
    _cache: SigmasCache
    # The step at which the present run began.
    _first_step: int | None = None
    # The settings as they were last read, and their plan.
    _checked: tuple[list[Any], NoisePlan] | None = None

    @classmethod
    def extract_init_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Pick the settings out of a config as diffusers does, and read `flow_shift` as `shift`."""
        # Wan ships with UniPC, which has its own name for the shift.
        has_flow_sigmas = config_dict.get("use_flow_sigmas")
        takes_flow_shift = "flow_shift" in kwargs and "shift" not in kwargs
        if "flow_shift" in kwargs:
            kwargs.setdefault("shift", kwargs.pop("flow_shift"))
        settings, *others = super().extract_init_dict(config_dict, **kwargs)
        if has_flow_sigmas and "flow_shift" in config_dict and "shift" not in settings:
            settings["shift"], takes_flow_shift = config_dict["flow_shift"], True
        if takes_flow_shift and not settings.get("use_dynamic_shifting"):
            check_flow_shift(settings.get("shift", 1))
        if has_flow_sigmas and "use_unipc_sigmas" not in settings:
            warnings.warn(_CHANGED_SCHEDULE, stacklevel=3)
        return settings, *others

    @classmethod
    def _dict_from_json_file(cls, json_file: str | Path) -> Any:
        # Unlike diffusers' own, this reads the byte order marks and UTF-16 of Windows' tools.
        return json.loads(Path(json_file).read_bytes())

    def register_to_config(self, **kwargs: Any) -> None:
        """Change settings. Those of the noise may be ranges, arrays or tensors, and are copied."""
        warn_of_ranges(kwargs.get("sde_window"))
        if isinstance(kwargs.get("sde_steps"), set):  # The other settings have an order.
            kwargs["sde_steps"] = list(kwargs["sde_steps"])
        copies = {name: frozen(value) for name, value in kwargs.items() if name in _DEFAULTS}
        super().register_to_config(**kwargs | copies)

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        sigmas: list[float] | None = None,
        mu: float | None = None,
        timesteps: list[float] | None = None,
    ) -> None:
        """Make the schedule of a new run, with the arguments of diffusers' Euler scheduler.

        With `use_unipc_sigmas`, and neither `sigmas` nor `timesteps`, the schedule is UniPC's. With
        `tail_steps` it may have fewer steps than were asked for.

        Raises:
            ValueError: If a setting is bad, or `timesteps` is passed while `tail_steps` is set.
        """
        check_settings({**self.config, "shift": self.shift})
        unipc = self.config.get("use_unipc_sigmas") and sigmas is None and timesteps is None
        shortens = getattr(self.config, "tail_steps", None) is not None
        if shortens and timesteps is not None:
            raise ValueError("tail_steps cannot shorten a schedule of given timesteps; pass sigmas")
        place = "cpu" if unipc or shortens else device
        super().set_timesteps(num_inference_steps, place, sigmas, mu, timesteps)
        self._first_step = None
        if unipc:
            schedule = unipc_schedule(self.config, self.shift, len(self.timesteps), mu)
            self.sigmas, self.timesteps = schedule
        if shortens:
            self._shorten_tail(mu)
        if unipc or shortens:
            self.sigmas, self.timesteps = self.sigmas.to(device), self.timesteps.to(device)

    def scale_noise(self, sample: Tensor, timestep: Any, noise: Tensor | None = None) -> Any:
        """Add noise to an image's latents as diffusers does, unless `tail_steps` is set."""
        self._refuse_a_short_tail()
        return super().scale_noise(sample, timestep, noise)

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Set the step at which the next run starts, which must be 0 if `tail_steps` is set."""
        if begin_index:
            self._refuse_a_short_tail()
        super().set_begin_index(begin_index)

    def stretch_shift_to_terminal(self, t: Any) -> Any:
        """Stretch the sigmas to end at `shift_terminal`, unless they end where they start, at 1."""
        return t if abs(1 - t[-1]) < 1e-6 else super().stretch_shift_to_terminal(t)

    def _refuse_a_short_tail(self) -> None:
        if getattr(self.config, "tail_steps", None) is not None:
            raise ValueError(
                "tail_steps cannot be used for image-to-image or another run that starts late, "
                "since a pipeline would measure its strength on the shortened schedule"
            )

    def _shorten_tail(self, mu: float | None) -> None:
        """Put `tail_steps` steps in the place of those that follow the last noisy one."""
        plan, count = self._plan(), len(self.timesteps)
        noisy = np.flatnonzero(lay_out(plan._replace(tail_steps=None), count).levels.any(1))
        if not (plan.tail_steps and len(noisy) and noisy[-1] + 1 + plan.tail_steps < count):
            return
        kept, shift = noisy[-1] + 1, self.shift
        if self.config.use_dynamic_shifting:
            middle = self.time_shift(mu, 1.0, 0.5)
            shift = middle / (1 - middle)
        tail = spread_tail(self.sigmas[kept:], plan.tail_steps, shift, self.config.invert_sigmas)
        times = tail[:-1] * self.config.num_train_timesteps
        self.sigmas = torch.cat([self.sigmas[: kept + 1], tail])
        self.timesteps = torch.cat([self.timesteps[: kept + 1], times])
        self.num_inference_steps = len(self.timesteps)

    def _plan(self) -> NoisePlan:
        """Return the settings of the noise as they stand, checking them only if they are new."""
        config = self.config
        values = [getattr(config, name, default) for name, default in _DEFAULTS.items()]
        if self._checked is None or not all(map(operator.is_, values, self._checked[0])):
            # A list that was put straight into the config is copied, and so is checked each time.
            copies = [each if isinstance(each, tuple) else frozen(each) for each in values]
            self._checked = copies, checked_plan(NoisePlan._make(copies))
        return self._checked[1]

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

    def _process(
        self,
        sample: Tensor,
        first: int | None,
        noise_level: float | Tensor,
        sde_type: str,
        normalise: bool,
    ) -> Process:
        """Return the settings that hold for a call, in a run that began at step `first`."""
        kind = self.config.sde_type if isinstance(sde_type, UnsetType) else sde_type
        plan = self._plan()
        if isinstance(noise_level, UnsetLevel):
            plan.check_rows(len(sample))
        else:
            plan = plan.at_level(noise_level, len(sample))
        if plan.count_from_first_step and first is None:
            raise ValueError("count_from_first_step needs a first step; call set_begin_index")
        return Process(
            _arguments.checked_type(kind),
            plan,
            len(self._checked_sigmas()) - 1,
            int(first or 0) if plan.count_from_first_step else 0,
            normalise,
            bool(self.config.invert_sigmas),
            sample.device,
        )

    def _transition(
        self,
        process: Process,
        steps: list[int],
        sample: Tensor,
        token_timesteps: Tensor | None,
        noise_level: float | Tensor,
    ) -> Transition:
        """Return the coefficients of these steps. A tensor of levels keeps its gradient."""
        sigmas = torch.as_tensor(self.sigmas)
        if token_timesteps is not None:
            _arguments.check_token_timesteps(token_timesteps, sample, process.inverted)
            if token_timesteps.dtype.itemsize == 2:  # Refuses a dtype that merges timesteps.
                find_steps(self.timesteps, token_timesteps.new_empty(0))
            levels = noise_level if isinstance(noise_level, Tensor) else process.levels_at(steps)
            full_time = self.config.num_train_timesteps
            return process.for_tokens(sigmas, token_timesteps, full_time, levels)
        if isinstance(noise_level, Tensor):
            return process.compute(sigmas, steps, noise_level)
        return process.look_up(self._cache, sigmas, steps)
