"""What a model writes its own patches with."""

from compat.mx_driving.patcher._kinds import (
    AtomicPatch,
    BasePatch,
    LegacyPatch,
    Patch,
    RegistryPatch,
)
from compat.mx_driving.patcher._late_imports import with_imports
from compat.mx_driving.patcher.version import (
    check_version,
    get_version,
    is_mmcv_v1x,
    is_mmcv_v2x,
    mmcv_version,
)

__all__ = [
    "AtomicPatch",
    "BasePatch",
    "LegacyPatch",
    "Patch",
    "RegistryPatch",
    "check_version",
    "get_version",
    "is_mmcv_v1x",
    "is_mmcv_v2x",
    "mmcv_version",
    "with_imports",
]
