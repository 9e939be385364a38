class BackendError(RuntimeError):
    """The backend that was asked for, or in strict mode any but plain torch, cannot run a call."""


class FallbackWarning(UserWarning):
    """A call on an accelerator ran on plain torch: the `portable` or `reference` backend."""
