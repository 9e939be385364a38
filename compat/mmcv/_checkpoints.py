"""The allowances that let `torch.load` read the runners' checkpoints with `weights_only` on."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch

_STATISTICS = ("min", "max", "current", "mean")


@cache
def allow_mmengines_types() -> None:
    """Add mmengine's log buffers and NumPy's arrays of numbers to what `torch.load` accepts."""
    history = import_module("mmengine.logging").HistoryBuffer

    def statistic(owner: object, name: str) -> Any:
        """Stand in for `getattr`, which could reach any code, and find only a log's statistics."""
        if owner is not history or name not in _STATISTICS:
            raise ValueError(f"a checkpoint may not look up {name!r} on {owner!r}")
        return getattr(history, name)

    torch.serialization.add_safe_globals([history, (statistic, "builtins.getattr")])
    allow_numpys_types()


@cache
def allow_numpys_types() -> None:
    """Add NumPy's numbers, such as a best score, and arrays of them to what is accepted."""
    rebuild_array: Any = np.empty(0).__reduce__()[0]
    rebuild_scalar: Any = np.float64().__reduce__()[0]
    numbers = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    allowed: list[Any] = [np.ndarray, np.dtype, *numbers]
    for package in ("numpy.core", "numpy._core"):  # NumPy 1 and 2 store different names.
        allowed.append((rebuild_array, f"{package}.multiarray._reconstruct"))
        allowed.append((rebuild_scalar, f"{package}.multiarray.scalar"))
    torch.serialization.add_safe_globals(allowed)
