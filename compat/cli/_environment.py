"""Checks compat's environment variables before a command runs."""

import os

from compat._base.user_errors import CommandError


def check_environment() -> None:
    """Raise `CommandError` if `COMPAT_STRICT` or `COMPAT_BACKEND` has a value that is unknown."""
    try:
        from compat.dispatch import backends
    except ValueError as error:  # The dispatcher reads COMPAT_STRICT as it loads.
        raise CommandError(error) from error
    forced = os.environ.get("COMPAT_BACKEND", "").strip()
    if forced and forced not in backends():
        raise CommandError(f"COMPAT_BACKEND is {forced!r}; choose from {', '.join(backends())}")
