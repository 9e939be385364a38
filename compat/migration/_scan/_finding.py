"""One line of `compat scan`'s report."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "served",
    "dependency",
    "device",
    "float64",
    "unserved",
    "extension",
    "cuda_package",
    "name_clash",
    "skipped",
]
_BLOCKING = ("unserved", "extension", "cuda_package", "name_clash")


@dataclass
class Finding:
    """One thing that `scan` found at one place. Its fields are the JSON report's format."""

    file: str
    line: int
    kind: Kind
    name: str
    detail: str = ""
    source: str = ""
    optional: bool = False
    migrate: bool = False
    ops: dict[str, list[str]] = field(default_factory=dict)

    @property
    def blocker(self) -> bool:
        """Whether it stops the program from running on compat."""
        return self.kind in _BLOCKING and not self.optional

    @property
    def backends(self) -> list[str]:
        """The backends that have a kernel for any of its ops."""
        return sorted({name for names in self.ops.values() for name in names})
