"""Picks a kernel for each call, and records why.

The names that `__all__` leaves out are for the definitions in `compat._ops`, and may change.
"""

from compat.dispatch._autocast import autocast_dtype as autocast_dtype
from compat.dispatch._autocast import autocast_inputs as autocast_inputs
from compat.dispatch._device import device
from compat.dispatch._errors import BackendError, FallbackWarning
from compat.dispatch._flops import Work as Work
from compat.dispatch._flops import counted as counted
from compat.dispatch._flops import is_counting as is_counting
from compat.dispatch._flops import product as product
from compat.dispatch._form import Form as Form
from compat.dispatch._op import Op as Op
from compat.dispatch._op import registered_ops as registered_ops
from compat.dispatch._policy import may_run_outside_dispatch as may_run_outside_dispatch
from compat.dispatch._policy import strict, use_backend
from compat.dispatch._registry import backends
from compat.dispatch._samples import Draw as Draw
from compat.dispatch._samples import Samples as Samples
from compat.dispatch._shadow import Mismatch, Shadow, replay, shadow
from compat.dispatch._synchronize import synchronize
from compat.dispatch._trace import Call, Trace, trace

__all__ = [
    "BackendError",
    "Call",
    "FallbackWarning",
    "Mismatch",
    "Shadow",
    "Trace",
    "backends",
    "device",
    "replay",
    "shadow",
    "strict",
    "synchronize",
    "trace",
    "use_backend",
]
