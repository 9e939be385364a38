"""From Ascend's port of Transformer Engine."""

from compat._base.devices import product_of
from compat.dispatch import device
from compat.transformer_engine.pytorch.constants import NPUVersion

__all__ = ["check_npu_version", "get_npu_version"]


def get_npu_version() -> NPUVersion:
    if device().type != "npu":
        return NPUVersion.NONE
    return NPUVersion[product_of(device()) or "MAX_VERSION"]


def check_npu_version(
    min_version: NPUVersion | None = None, max_version: NPUVersion | None = None
) -> bool:
    """Whether there is an NPU within these versions, inclusive."""
    version = get_npu_version()
    return (
        version != NPUVersion.NONE
        and (min_version is None or version >= min_version)
        and (max_version is None or version <= max_version)
    )
