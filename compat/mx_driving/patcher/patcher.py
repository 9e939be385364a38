"""The patcher, and the two names of the older API that models also import from here."""

from compat.mx_driving.patcher._kinds import Patch
from compat.mx_driving.patcher._patcher import Patcher, replace_with
from compat.mx_driving.patcher.legacy import PatcherBuilder

__all__ = ["Patch", "Patcher", "PatcherBuilder", "replace_with"]
