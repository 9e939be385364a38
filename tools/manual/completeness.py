"""Checks the built site: it must show every public name, and every public method of a class."""

import re
from collections.abc import Iterator
from pathlib import Path

from tools.manual.names import homes, public_names
from tools.manual.reference import anchor_of, page_of


def missing_from(site: Path) -> Iterator[str]:
    """Yield each public path that has no anchor in the HTML of its module's page."""
    for module, names in public_names().items():
        page = (site / page_of(module)).with_suffix(".html")
        html = page.read_text(encoding="utf-8") if page.exists() else ""
        wanted = [module, *map(anchor_of, names)]
        for name in names:
            if homes().get(name) is name:
                wanted += [f"{name.path}.{method}" for method in name.methods]
        present = set(re.findall(r'\bid="([^"]+)"', html))
        yield from (path for path in wanted if path not in present)
