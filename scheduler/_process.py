"""Turns the settings that hold for a call into the coefficients of its steps, without a wait."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from compat._ops.sde import Transition, second_order_weights, token_sigmas, transition
from compat.scheduler._noise import Grid, NoisePlan, lay_out, warn_of_late_windows
from compat.scheduler._schedule import SigmasCache, column, to_device


class Process(NamedTuple):
    """All that decides the coefficients, but for the sigmas. Equal ones share their tables.

    Attributes:
        sde_type: The type of step.
        plan: Where the noise goes.
        steps: The number of steps in the schedule.
        origin: The step that the plan calls 0.
        normalise: Whether a log-probability has the Gaussian's constant terms.
        inverted: Whether the sigmas rise from 0 to 1.
        device: That of the latents.
    """

    sde_type: str
    plan: NoisePlan
    steps: int
    origin: int
    normalise: bool
    inverted: bool
    device: torch.device

    @property
    def grid(self) -> Grid:
        """The plan, laid over the schedule."""
        return lay_out(self.plan, self.steps, self.origin)

    def look_up(self, cache: SigmasCache, sigmas: Tensor, steps: list[int]) -> Transition:
        """Return the coefficients of one step for all rows, or of one for each."""

        def build() -> Tensor:
            levels = self.grid.levels
            every = np.arange(self.steps).repeat(levels.shape[1]).tolist()
            parts = self.compute(sigmas, every, self._upload(levels))
            return torch.stack(parts).view(len(parts), *levels.shape, 1)

        # The formulas are dozens of tiny ops, so they run once for the whole schedule.
        table = cache.table("coefficients", sigmas, self, build)
        if len(steps) == 1:  # The table may be from inference mode, and autograd can save a copy.
            return Transition(*table.select(1, steps[0]).clone().unbind())
        indices = column(steps, torch.int64, self.device)[:, 0]
        return Transition(*table.index_select(1, indices).flatten(1, 2).unbind())

    def compute(self, sigmas: Tensor, steps: list[int], levels: Tensor) -> Transition:
        """Return the coefficients of these steps at these levels, of which either may be one."""
        schedule, places = self._schedule(sigmas), column(steps, torch.int64, self.device)
        return self._between(schedule, schedule[places], schedule[places + 1], levels, False)

    def for_tokens(
        self, sigmas: Tensor, timesteps: Tensor, full_time: int, levels: Tensor
    ) -> Transition:
        """Return the coefficients of each token's step from its own timestep."""
        if self.plan.dpm_solver:
            raise ValueError("per_token_timesteps cannot be used with dpm_solver")
        schedule = self._schedule(sigmas)
        ends = token_sigmas(schedule, to_device(timesteps, self.device), full_time)
        return self._between(schedule, *ends, levels, True)

    def levels_at(self, steps: list[int]) -> Tensor:
        """Return the noise levels of one step for all rows, or of one for each."""
        return self._upload(self.grid.levels[steps])

    def uses_solver(self, steps: list[int]) -> bool:
        """Return whether DPM-Solver++ takes any row, at one step for all rows or one for each."""
        by_solver = self.grid.by_solver[steps]
        return bool((by_solver.diagonal() if min(by_solver.shape) > 1 else by_solver).any())

    def solver_weight(self, cache: SigmasCache, sigmas: Tensor, step: int) -> Tensor:
        """Return DPM-Solver++'s weight, `[rows or 1, 1]`, with 0 for rows that do not use it."""

        def build() -> Tensor:
            by_solver = self._upload(self.grid.by_solver).view(self.steps, -1, 1)
            return second_order_weights(self._schedule(sigmas))[:, None, None] * by_solver

        return cache.table("solver", sigmas, self, build)[step]

    def _between(
        self, schedule: Tensor, sigma: Tensor, next_sigma: Tensor, levels: Tensor, per_token: bool
    ) -> Transition:
        warn_of_late_windows(self.plan, self.steps - self.origin)
        levels = to_device(levels, self.device).float().reshape(-1, 1)
        switches = self.normalise, self.inverted, per_token
        return transition(self.sde_type, schedule, sigma, next_sigma, levels, *switches)

    def _schedule(self, sigmas: Tensor) -> Tensor:
        """Return the sigmas on the device, falling from noise to data."""
        schedule = to_device(sigmas.float(), self.device)
        return 1 - schedule if self.inverted else schedule

    def _upload(self, values: NDArray[np.float64] | NDArray[np.bool_]) -> Tensor:
        return to_device(torch.from_numpy(values.astype(np.float32)), self.device)
