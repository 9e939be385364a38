"""The timer that a sparse tensor carries. `compat.trace()` and torch's profiler do its work."""

from contextlib import AbstractContextManager, nullcontext

__all__ = ["CUDAKernelTimer"]


class CUDAKernelTimer:
    """A timer of kernels that is always off, as it is in spconv's CPU build.

    Args:
        enable: Accepted and ignored.
    """

    def __init__(self, enable: bool = True) -> None:
        self.enable = False

    def namespace(self, name: str) -> AbstractContextManager[None]:
        """Return a context that does nothing."""
        return nullcontext()

    def record(self, name: str, stream: int = 0) -> AbstractContextManager[None]:
        """Return a context that does nothing."""
        return nullcontext()

    def get_all_pair_time(self) -> dict[str, float]:
        """Return the recorded times, of which there are none."""
        return {}
