"""Writes the backends of each op into the catalogue, which `compat scan` reads without torch."""

import json
from pathlib import Path

from compat._ops import all_ops
from compat.dispatch import backends
from compat.dispatch._registry import is_plugin

FILE = Path(__file__).parents[1] / "compat/migration/_catalogue/backends.json"


def text() -> str:
    """Return the file's JSON: for each op, our backends that have it, in order of preference."""
    ours = [each for name, each in backends().items() if each.has_devices and not is_plugin(name)]
    table = {op: " ".join(each.name for each in ours if op in each.kernels) for op in all_ops()}
    return json.dumps(table, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    FILE.write_text(text())
