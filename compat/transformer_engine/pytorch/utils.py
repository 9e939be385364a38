"""Functions that say what the device can do. Those for an NPU come from Ascend's port.

`make_weak_ref` serves CUDA graphs, and is a placeholder that raises `NotImplementedError`.
"""

from typing import Any

from compat._base.devices import product_of
from compat.dispatch import device
from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.constants import NPUVersion

__all__ = ["check_npu_version", "get_npu_version", "is_bf16_available"]
__getattr__ = missing_names(__name__, "make_weak_ref")


def is_bf16_available(return_reason: bool = False) -> Any:
    """Return `True`, or `(True, "")` with `return_reason`, since every op takes bfloat16."""
    return (True, "") if return_reason else True


def get_npu_version() -> NPUVersion:
    """Return the NPU's generation: `NONE` without an NPU, and `MAX_VERSION` for an unknown chip."""
    if device().type != "npu":
        return NPUVersion.NONE
    return NPUVersion[product_of(device()) or "MAX_VERSION"]


def check_npu_version(
    min_version: NPUVersion | None = None, max_version: NPUVersion | None = None
) -> bool:
    """Return whether there is an NPU whose generation lies within the bounds.

    Args:
        min_version: The earliest generation to accept, or `None` for no bound.
        max_version: The latest generation to accept, or `None` for no bound.
    """
    version = get_npu_version()
    return (
        version != NPUVersion.NONE
        and (min_version is None or version >= min_version)
        and (max_version is None or version <= max_version)
    )
