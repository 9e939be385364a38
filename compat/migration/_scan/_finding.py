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


# The fields of this class are the JSON format.
@dataclass
class Finding:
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
        return self.kind in _BLOCKING and not self.optional

    @property
    def backends(self) -> list[str]:
        return sorted({name for names in self.ops.values() for name in names})
