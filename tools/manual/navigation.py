"""Builds the site's navigation from the README's table of pages and the public modules."""

import re
from collections.abc import Collection
from typing import Any

from tools.manual.reference import page_of

REFERENCE = "reference.md"


def navigation(readme: str, modules: Collection[str]) -> list[dict[str, Any]]:
    """Return MkDocs' `nav`, in the order of the README's table."""
    entries: list[dict[str, Any]] = [{"Home": "index.md"}, {"中文": "zh.md"}]
    for title, page in re.findall(r"(?m)^\| \[(.+?)\]\(docs/(.+?\.md)\) \|", readme):
        if page == REFERENCE:
            top = [{"Overview": page}, {"compat": page_of("compat")}]
            entries.append({title: [*top, *_children("compat", modules)]})
        else:
            entries.append({title.replace("`", ""): page})
    return entries


def _children(package: str, modules: Collection[str]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for module in modules:
        parent, _, name = module.rpartition(".")
        if parent == package:
            page, inner = page_of(module), _children(module, modules)
            entries.append({name: [{module: page}, *inner] if inner else page})
    return entries
