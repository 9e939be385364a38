"""These tests run on `compat.device()` where that is an accelerator, real or simulated."""

from ...models.accelerator.conftest import device, pytest_ignore_collect

__all__ = ["device", "pytest_ignore_collect"]
