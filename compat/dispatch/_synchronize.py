"""Lets a program collect the errors that a GPU has found."""

from compat._base.deferred_checks import wait_and_poll


def synchronize() -> None:
    """Wait for the GPUs that have checked indices, and raise `ValueError` if any was bad.

    A GPU checks RoIs' images, points' indices and attention's levels without a wait, so their
    errors otherwise come from a later call. Replaying a CUDA graph makes no such call.
    """
    wait_and_poll()
