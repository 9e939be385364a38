"""Checks of the settings that shape the schedule, most of which diffusers takes on trust."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

_Rule = tuple[str, Callable[[Any], bool]]


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


_SWITCH: _Rule = "true or false", lambda value: value in (True, False, None)
# diffusers adds these up, so they cannot be `None`.
_SUMMED_SWITCH: _Rule = "true or false", lambda value: value in (True, False)
_NUMBER: _Rule = "a finite number or None", lambda value: value is None or _is_finite(value)
_RULES: dict[str, _Rule] = {
    "num_train_timesteps": (
        "a whole number above 0",
        lambda value: isinstance(value, Integral) and int(value) > 0,
    ),
    "use_dynamic_shifting": _SWITCH,
    "shift": ("a finite number above 0", lambda value: _is_finite(value) and value > 0),
    "base_shift": _NUMBER,
    "max_shift": _NUMBER,
    "base_image_seq_len": _NUMBER,
    "max_image_seq_len": _NUMBER,
    "invert_sigmas": _SWITCH,
    "shift_terminal": (
        "None, or at least 0 and under 1",
        lambda value: value is None or (_is_finite(value) and 0 <= value < 1),
    ),
    "use_karras_sigmas": _SUMMED_SWITCH,
    "use_exponential_sigmas": _SUMMED_SWITCH,
    "use_beta_sigmas": _SUMMED_SWITCH,
    "time_shift_type": ("exponential or linear", lambda name: name in ("exponential", "linear")),
    "stochastic_sampling": _SWITCH,
    "use_unipc_sigmas": _SWITCH,
    "count_from_first_step": _SWITCH,
}


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise `ValueError` for the first bad value. Settings that are left out pass."""
    unused = "shift" if settings.get("use_dynamic_shifting") else None
    for name, (wanted, holds) in _RULES.items():
        if name in settings and name != unused and not holds(settings[name]):
            raise ValueError(f"{name} must be {wanted}, not {settings[name]!r}")
    if settings.get("use_unipc_sigmas") and settings.get("invert_sigmas"):
        raise ValueError("use_unipc_sigmas cannot be combined with invert_sigmas")


def check_flow_shift(flow_shift: object) -> None:
    """Raise `ValueError` unless UniPC's name for the shift has a value that `shift` may have."""
    wanted, holds = _RULES["shift"]
    if not holds(flow_shift):
        raise ValueError(f"flow_shift must be {wanted}, not {flow_shift!r}")


def frozen(value: Any) -> Any:
    """Return a list, range, array or tensor as nested tuples, which JSON can hold."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(frozen, value)) if isinstance(value, (list, tuple, range)) else value
