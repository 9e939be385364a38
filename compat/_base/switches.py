"""Reads the environment variables that turn something on or off."""

import os


def is_switched_on(variable: str, default: bool = False) -> bool:
    """Return whether a variable is on, or `default` if it is unset. An unknown value raises."""
    text = os.environ.get(variable, "").strip().lower()
    if text not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise ValueError(f"{variable} must be 0 or 1, not {text!r}")
    return text in ("1", "true", "yes", "on") if text else default
