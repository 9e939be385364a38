"""The package metadata of a library that compat supplies, held in memory."""

import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from compat.migration._libraries import Distribution

_COMPAT_FOLDER = Path(__file__).parents[2]


class SuppliedDistribution(metadata.Distribution):
    """A distribution with a name, a version and top-level packages, but no files of its own."""

    def __init__(self, distribution: Distribution, packages: Sequence[str]) -> None:
        name, version = distribution
        headers = [
            "Metadata-Version: 2.1",
            f"Name: {name}",
            f"Version: {version}",
            f"Summary: The API of {name}, supplied by npu-compat",
        ]
        self._texts = {
            "METADATA": "\n".join(headers) + "\n",
            "INSTALLER": "npu-compat\n",
            "top_level.txt": "\n".join(packages) + "\n",
        }

    def read_text(self, filename: str) -> str | None:
        """Return the text of one of the metadata's files, or `None` if it has no such file."""
        return self._texts.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        """Return where a file of the library lies among the facades."""
        return _COMPAT_FOLDER / path

    def is_also_on_disk(self) -> bool:
        """Return whether a real distribution of the same name is installed."""
        return any(True for _ in metadata.distributions(name=self.name, path=sys.path))
