"""Where the noise goes: the settings that say so, and the level that they give each step and row.

All of it is on the host, so no step has to ask the device.
"""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from compat.scheduler._arguments import checked_level, checked_row_levels
from compat.scheduler._config import check_settings

Window = tuple[int, int]


class NoisePlan(NamedTuple):
    """The scheduler's settings of these names. An older config lacks some, hence the defaults."""

    noise_level: float = 0.7
    sde_window: Window | tuple[Window, ...] | None = None
    sde_steps: tuple[int, ...] | None = None
    noise_level_per_step: tuple[float, ...] | None = None
    noise_level_per_row: tuple[float, ...] | None = None
    count_from_first_step: bool = False
    dpm_solver: str | None = None
    tail_steps: int | None = None

    @property
    def rows(self) -> dict[str, int]:
        """The length of each setting that has an entry for each row."""
        rows = {}
        if self.sde_window and isinstance(self.sde_window[0], tuple):
            rows["sde_window"] = len(self.sde_window)
        if self.noise_level_per_row is not None:
            rows["noise_level_per_row"] = len(self.noise_level_per_row)
        return rows

    def check_rows(self, rows: int) -> None:
        """Raise unless each setting with an entry for each row has `rows` of them."""
        for name, length in self.rows.items():
            if length != rows:
                raise ValueError(f"{name} is set for {length} rows, but sample has {rows}")

    def at_level(self, noise_level: float | Tensor, rows: int) -> "NoisePlan":
        """Return the plan of a call that passes its own level. Only the solver stays."""
        if isinstance(noise_level, Tensor):
            levels = checked_row_levels(noise_level, rows)
            return NoisePlan(noise_level_per_row=levels, dpm_solver=self.dpm_solver)
        return NoisePlan(checked_level(noise_level), dpm_solver=self.dpm_solver)


def checked_plan(given: NoisePlan) -> NoisePlan:
    """Return the settings in plain types, or raise `ValueError` with the name of a bad one."""
    check_settings({"count_from_first_step": given.count_from_first_step})
    if given.dpm_solver not in (None, "after", "outside"):
        raise ValueError(f"dpm_solver must be None, 'after' or 'outside', not {given.dpm_solver!r}")
    tail = given.tail_steps
    if tail is not None and not (_are_indices([tail]) and tail > 0):
        raise ValueError(f"tail_steps must be None or a whole number above 0, not {tail!r}")
    plan = NoisePlan(
        checked_level(given.noise_level),
        _checked_windows(given.sde_window),
        _checked_steps(given.sde_steps),
        _checked_levels("noise_level_per_step", given.noise_level_per_step),
        _checked_levels("noise_level_per_row", given.noise_level_per_row),
        bool(given.count_from_first_step),
        given.dpm_solver,
        tail,
    )
    for one, other in (
        ("sde_window", "sde_steps"),
        ("noise_level_per_step", "noise_level_per_row"),
        ("tail_steps", "count_from_first_step"),
    ):
        if getattr(plan, one) and getattr(plan, other):
            raise ValueError(f"{one} cannot be combined with {other}; unset one of them")
    if len(set(plan.rows.values())) > 1:
        raise ValueError(f"these settings are for different numbers of rows: {plan.rows}")
    return plan


def _are_indices(values: object) -> bool:
    """Return whether these are whole numbers of 0 or more. A mask of booleans is not."""
    return isinstance(values, Sequence) and all(
        isinstance(each, Integral) and not isinstance(each, bool) and int(each) >= 0
        for each in values
    )


def _checked_windows(windows: Any) -> Window | tuple[Window, ...] | None:
    def is_window(pair: Any) -> bool:
        return _are_indices(pair) and len(pair) == 2 and pair[0] < pair[1]

    if windows is None:
        return None
    if is_window(windows):
        return int(windows[0]), int(windows[1])
    if isinstance(windows, Sequence) and windows and all(map(is_window, windows)):
        return tuple((int(start), int(end)) for start, end in windows)
    raise ValueError(
        "sde_window must be None, step indices (start, end) with 0 <= start < end, "
        f"or a list of such a pair for each row, not {windows!r}"
    )


def _checked_steps(steps: Any) -> tuple[int, ...] | None:
    if steps is None:
        return None
    if not (_are_indices(steps) and steps):
        raise ValueError(f"sde_steps must be None or step indices of 0 or more, not {steps!r}")
    return tuple(sorted(set(map(int, steps))))


def _checked_levels(name: str, levels: object) -> tuple[float, ...] | None:
    if levels is None:
        return None
    if not isinstance(levels, (list, tuple)) or not levels:
        raise ValueError(f"{name} must be None or a list of noise levels, not {levels!r}")
    return tuple(checked_level(level, f"each of {name}") for level in levels)


class Grid(NamedTuple):
    """A plan laid over a schedule. Each array is `[steps, rows or 1]`, and must not be changed.

    Attributes:
        levels: The noise level.
        by_solver: Whether the step is DPM-Solver++'s, if there was one before it.
    """

    levels: NDArray[np.float64]
    by_solver: NDArray[np.bool_]


@lru_cache(maxsize=8)
def lay_out(plan: NoisePlan, count: int, origin: int = 0) -> Grid:
    """Return the plan over a schedule of `count` steps, whose step `origin` the plan calls 0."""
    _check_fit(plan, count - origin)
    places = np.arange(count)[:, None] - origin
    levels = np.array(plan.noise_level_per_row or [plan.noise_level])
    if plan.noise_level_per_step:
        levels = np.array(plan.noise_level_per_step)[places.clip(0)]
    chosen = places >= 0
    if plan.sde_window:
        starts, ends = np.reshape(plan.sde_window, (-1, 2)).T
        chosen = (starts <= places) & (places < ends)
    elif plan.sde_steps:
        chosen = np.isin(places, plan.sde_steps)
    levels = np.where(chosen, levels, 0.0)
    by_solver = (levels == 0) & (plan.dpm_solver is not None)
    if plan.dpm_solver == "after":
        by_solver = np.logical_and.accumulate(by_solver[::-1])[::-1].copy()
    by_solver[:1] = by_solver[-1:] = False  # The ends of a schedule are of first order.
    return Grid(levels, by_solver)


def _check_fit(plan: NoisePlan, count: int) -> None:
    """Raise unless the plan's lists fit `count` steps."""
    if plan.sde_steps and plan.sde_steps[-1] >= count:
        raise ValueError(f"sde_steps has step {plan.sde_steps[-1]}, but there are {count} steps")
    levels = plan.noise_level_per_step
    # `tail_steps` has taken steps without noise out of the schedule.
    if levels and len(levels) != count and not (plan.tail_steps and len(levels) > count):
        raise ValueError(f"noise_level_per_step has {len(levels)} levels for {count} steps")


def warn_of_ranges(windows: object) -> None:
    """Warn of a window that is a `range`. One of two steps would pass for a window of one."""
    for window in windows if isinstance(windows, (list, tuple)) else [windows]:
        if isinstance(window, range) and len(window) == 2:
            warnings.warn(
                f"sde_window reads {window} as the pair {tuple(window)}, whose end has no noise. "
                f"Pass {window.start, window.stop} instead, or pass the range as sde_steps",
                stacklevel=1,
            )


def warn_of_late_windows(plan: NoisePlan, count: int) -> None:
    """Warn if a window starts after the last of `count` steps."""
    if plan.sde_window:
        start, end = max(np.reshape(plan.sde_window, (-1, 2)).tolist())
        if start >= count:
            warnings.warn(f"sde_window {start, end} starts after the last step", stacklevel=1)


def warn_of_skipped_steps(plan: NoisePlan, first: int) -> None:
    """Warn if a run that starts at step `first`, as image-to-image does, skips chosen steps."""
    name, chosen = "sde_steps", plan.sde_steps
    if plan.sde_window:
        name, chosen = "sde_window", tuple(np.ravel(plan.sde_window))
    if chosen and min(chosen) < first and not plan.count_from_first_step:
        warnings.warn(
            f"{name} counts from the start of the whole schedule, but this run starts at step "
            f"{first}, so it skips the noisy steps before that. "
            "Set count_from_first_step=True to count from where each run starts",
            stacklevel=1,
        )
