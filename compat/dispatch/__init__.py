"""Picks a kernel for each call, and records why."""

from compat.dispatch._autocast import autocast_dtype, autocast_inputs
from compat.dispatch._device import device
from compat.dispatch._errors import BackendError, FallbackWarning
from compat.dispatch._op import Op, registered_ops
from compat.dispatch._policy import strict, use_backend
from compat.dispatch._registry import backends
from compat.dispatch._samples import Draw, Samples
from compat.dispatch._shadow import Mismatch, Shadow, replay, shadow
from compat.dispatch._trace import Call, Trace, trace

__all__ = [
    "BackendError",
    "Call",
    "Draw",
    "FallbackWarning",
    "Mismatch",
    "Op",
    "Samples",
    "Shadow",
    "Trace",
    "autocast_dtype",
    "autocast_inputs",
    "backends",
    "device",
    "registered_ops",
    "replay",
    "shadow",
    "strict",
    "trace",
    "use_backend",
]
