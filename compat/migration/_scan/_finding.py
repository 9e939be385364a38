"""One line of `compat scan`'s report."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "served",
    "dependency",
    "fork",
    "scheduler",
    "requirement",
    "host_extension",
    "device",
    "float64",
    "unserved",
    "extension",
    "cuda_package",
    "kernel",
    "release",
    "device_check",
    "taken_key",
    "name_clash",
    "skipped",
]
BLOCKING = (
    "unserved",
    "extension",
    "cuda_package",
    "kernel",
    "release",
    "device_check",
    "taken_key",
    "name_clash",
)


@dataclass(frozen=True)
class Use:
    """A place that uses what an import binds. With no `name`, it only insists on that import."""

    name: str
    file: str
    line: int
    cell: int | None
    source: str
    optional: bool

    @property
    def place(self) -> str:
        """Its file and line, as text."""
        return _as_text(self.file, self.line, self.cell)


@dataclass
class Finding:
    """One thing that `scan` found at one place. Its fields are the JSON report's format.

    In a notebook, `line` counts within `cell`. Findings with one `cause` have one remedy. An import
    `loads_at_start` if it runs as the project's program loads, whichever model is chosen.
    """

    file: str
    line: int
    kind: Kind
    name: str
    detail: str = ""
    source: str = ""
    optional: bool = False
    migrate: bool = False
    ops: dict[str, list[str]] = field(default_factory=dict)
    cell: int | None = None
    cause: str = ""
    loads_at_start: bool = False
    stops_the_start: bool = False
    uses: list[Use] = field(default_factory=list)

    @property
    def place(self) -> str:
        """Its file and line, as text."""
        return _as_text(self.file, self.line, self.cell)

    @property
    def blocker(self) -> bool:
        """Whether it stops the program from running on compat."""
        return self.kind in BLOCKING and not self.optional

    @property
    def backends(self) -> list[str]:
        """The backends that have a kernel for any of its ops."""
        return sorted({name for names in self.ops.values() for name in names})


def _as_text(file: str, line: int, cell: int | None) -> str:
    return f"{file}:{line}" if cell is None else f"{file}:cell {cell}:{line}"
