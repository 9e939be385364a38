"""The op is called through the scheduler, so these tests share its fixtures."""

from ...scheduler.conftest import formula, make, pytest_ignore_collect, score, sde_type

__all__ = ["formula", "make", "pytest_ignore_collect", "score", "sde_type"]
