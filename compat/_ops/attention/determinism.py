"""Says so when a call asks for deterministic gradients, which only torch's switch can give."""

import warnings

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph

_warned: set[str] = set()


def warn_unless_deterministic(is_asked: bool, q: Tensor) -> None:
    """Warn, once for each kind of accelerator, if gradients that `is_asked` to repeat may not."""
    if is_asked and isinstance(q, Tensor) and q.device.type not in ("cpu", "meta"):
        _warn_once(q.device.type)


@outside_the_graph
def _warn_once(device_type: str) -> None:
    if device_type not in _warned and not torch.are_deterministic_algorithms_enabled():
        _warned.add(device_type)
        warnings.warn(
            f"deterministic=True is not enough on {device_type}: attention's gradients are the "
            "same on every run only after torch.use_deterministic_algorithms(True)",
            stacklevel=4,
        )
