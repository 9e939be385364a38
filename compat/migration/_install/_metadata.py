"""Makes `importlib.metadata` answer for the libraries that compat supplies."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from types import ModuleType
from typing import Any

from compat._base import aliases
from compat.migration._libraries import Distribution


def supply_metadata(distribution: Distribution, packages: Sequence[str]) -> None:
    """Make `distribution` appear installed, as the one that provides these top-level packages."""
    sys.meta_path.insert(0, _MetadataFinder(distribution, packages))


@dataclass(eq=False)
class _MetadataFinder(MetaPathFinder):
    distribution: Distribution
    packages: Sequence[str]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        name = getattr(context, "name", None)
        if name is not None and _normalised(name) != _normalised(self.distribution.name):
            return
        if not aliases.replacements_under(self.packages[0]):  # It has given way to a fork.
            return
        # A search of given folders asks what is on the disk. So does a real library as it loads.
        if "path" in getattr(context, "__dict__", ()) or aliases.is_suspended(self.packages[0]):
            return
        # `importlib.metadata` is slow to import, and whoever asks has imported it already.
        from compat.migration._install._distribution import SuppliedDistribution

        supplied = SuppliedDistribution(self.distribution, self.packages)
        # In a list of them all, ours would hide the entry points of an original of the same name.
        if name is not None or not supplied.is_also_on_disk():
            yield supplied


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
