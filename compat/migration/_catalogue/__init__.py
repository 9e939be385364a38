"""Says whether compat serves one of the original libraries' names, and on what."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from compat.migration._ops_by_name import ops_behind

FILE = Path(__file__).parent.with_suffix(".json")
_OF_EVERY_MODULE = (
    "__all__",
    "__dict__",
    "__doc__",
    "__file__",
    "__name__",
    "__path__",
    "__spec__",
)


class Entry(NamedTuple):
    """`name` ends at the class or function, or at the first part that is missing.

    `ops` has the backends of each op that it runs.
    """

    name: str
    served: bool
    is_module: bool
    ops: dict[str, list[str]]


@cache
def _table(part: str) -> dict[str, list[str]]:
    return {key: words.split() for key, words in json.loads(FILE.read_bytes())[part].items()}


@cache
def look_up(dotted: str) -> Entry:
    modules, backends = _table("modules"), _table("ops")
    module, *parts = dotted.split(".")
    for count, part in enumerate(parts, 1):
        name, following = f"{module}.{part}", parts[count:][:1]
        if part in _OF_EVERY_MODULE:
            return Entry(name, True, False, {})
        # A function may hide its own module, as in `mmcv.ops.nms`.
        if part in modules.get(module, ()) and not (name in modules and following):
            return Entry(name, True, False, {op: backends[op] for op in ops_behind(name, backends)})
        if name not in modules:
            return Entry(name, False, False, {})
        module = name
    return Entry(module, True, True, {})
