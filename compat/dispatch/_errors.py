"""The error and the warning that dispatch gives to users."""


class BackendError(RuntimeError):
    """An error that says why a call cannot run where it must.

    It is raised when the backend that `use_backend` chose is missing or declines a call, when a
    call would fall back to plain torch under `strict`, and when a device has stopped computing.
    """


class FallbackWarning(UserWarning):
    """A warning that an accelerator's call ran on plain torch, or that a kernel was set aside."""
