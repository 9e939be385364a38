"""mx_driving's patch of NumPy, which old code needs on any device."""

from types import ModuleType

from compat.mx_driving.patcher._kinds import BasePatch, LegacyPatch, Options
from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["NumpyCompat"]


class NumpyCompat(VendorsPatch, name="numpy_compat", legacy_name="numpy_type"):
    """The group that gives NumPy back `np.bool`, `np.float` and `np.int`."""

    apply_before_collect = True

    @classmethod
    def patches(cls, options: Options = None) -> list[BasePatch]:
        """Return the one patch."""
        return [LegacyPatch(_restore_numpy_names, target_module="numpy")]


def _restore_numpy_names(module: ModuleType, options: Options) -> None:
    for builtin in (bool, float, int):
        vars(module).setdefault(builtin.__name__, builtin)
