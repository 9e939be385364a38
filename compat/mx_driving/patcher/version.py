"""The versions of installed packages, by which a patch decides whether it fits."""

import re

from compat.mx_driving.patcher._lookup import import_if_present

__all__ = ["check_version", "get_version", "is_mmcv_v1x", "is_mmcv_v2x", "mmcv_version"]


def get_version(package: str) -> str | None:
    """Import a package and return its version, or `None` if it is missing or does not say."""
    module = import_if_present(package)
    for name in ("__version__", "version", "VERSION"):
        if (version := getattr(module, name, None)) is not None:
            return str(version() if callable(version) else version)
    return None


def check_version(package: str, major: int | None = None, minor: int | None = None) -> bool:
    """Return whether a package is installed, with these numbers where they are given."""
    numbers = re.match(r"(\d+)(?:\.(\d+))?", get_version(package) or "")
    if numbers is None:
        return False
    pairs = zip((major, minor), numbers.groups(-1), strict=True)
    return all(wanted in (None, int(number)) for wanted, number in pairs)


def is_mmcv_v1x() -> bool:
    """Return whether the installed mmcv is a release 1.x."""
    return check_version("mmcv", 1)


def is_mmcv_v2x() -> bool:
    """Return whether the installed mmcv is a release 2.x."""
    return check_version("mmcv", 2)


class _MMCVVersion:
    """The installed mmcv's release. It is true if there is one, and a call gives its version."""

    version = property(lambda self: get_version("mmcv"))
    is_v1x = property(lambda self: is_mmcv_v1x())
    is_v2x = property(lambda self: is_mmcv_v2x())
    has_mmcv = available = property(lambda self: bool(self))
    has_mmengine = property(lambda self: get_version("mmengine") is not None)

    def __bool__(self) -> bool:
        return self() is not None

    def __call__(self) -> str | None:
        return get_version("mmcv")


mmcv_version = _MMCVVersion()
"""The installed mmcv's `version`, `is_v1x`, `is_v2x`, `has_mmcv` and `has_mmengine`."""
