"""mx_driving's patch of Python, which old code needs on any device."""

from collections.abc import Iterable
from types import ModuleType

from compat.mx_driving.patcher._kinds import BasePatch, LegacyPatch, Options
from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["CollectionsCompat"]


class CollectionsCompat(VendorsPatch, name="Iterable"):
    """The group that gives Python back `collections.Iterable`."""

    apply_before_collect = True

    @classmethod
    def patches(cls, options: Options = None) -> list[BasePatch]:
        """Return the one patch."""
        return [LegacyPatch(_restore_collections_names, target_module="collections")]


def _restore_collections_names(module: ModuleType, options: Options) -> None:
    vars(module).setdefault("Iterable", Iterable)
