"""The base of the groups of patches that come with mx_driving."""

from collections.abc import Callable
from types import ModuleType
from typing import ClassVar

from compat.mx_driving.patcher._kinds import BasePatch, Options, Patch

# The groups by their names in the older API.
BY_LEGACY_NAME: dict[str, type[Patch]] = {}


class VendorsPatch(Patch):
    """A group that by default has no patches, since all it did was to suit an NPU."""

    legacy_name: ClassVar[str]

    def __init_subclass__(cls, name: str = "", legacy_name: str = "") -> None:
        """Take the group's names in the two APIs. A model's own subclass has neither."""
        super().__init_subclass__()
        if name:
            cls.name, cls.legacy_name = name, legacy_name or name
            BY_LEGACY_NAME[cls.legacy_name] = cls

    @classmethod
    def patches(cls, options: Options = None) -> list[BasePatch]:
        """Return the group's patches."""
        return []


def as_function(group: type[VendorsPatch]) -> Callable[[ModuleType, Options], None]:
    """Return a group as the older API has it."""

    def apply(module: ModuleType, options: Options) -> None:
        group.apply_all(options)

    apply.__name__ = apply.__qualname__ = group.legacy_name
    apply.__module__ = __package__
    apply.__doc__ = f"Apply `{group.__name__}`, under its name in the older API."
    return apply
