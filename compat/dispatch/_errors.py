class BackendError(RuntimeError):
    """The backend that was asked for, or any but `reference` in strict mode, cannot run a call."""


class FallbackWarning(UserWarning):
    """A call on an accelerator ran on the `reference` backend."""
