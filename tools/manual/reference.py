"""Writes the API reference as Markdown: a page for each public module, and a table of them."""

import inspect
import json
from collections.abc import Iterator
from importlib import import_module

from tools.manual.names import Name, homes, public_names

_PLACEHOLDERS = "These can be imported and subclassed. Using one raises `NotImplementedError`."
_DOCSTRING_ALONE = {"members": False, "show_root_heading": False, "show_root_toc_entry": False}


def page_of(module: str) -> str:
    """Return the path of a module's page, from the top of the manual."""
    return f"reference/{module}.md"


def anchor_of(name: Name) -> str:
    """Return the HTML id of a name on its module's page."""
    # `compat.mmcv.ops.nms` is both a function and a module, whose own page has that id.
    return f"{name.path}-name" if name.path in public_names() else name.path


def table_of_packages() -> str:
    """Return the table that ends docs/reference.md."""
    tops = [module for module in public_names() if module.count(".") <= 1]
    rows = [f"| [`{top}`]({page_of(top)}) | {_summary(import_module(top))} |" for top in tops]
    return "\n".join(["| module | summary |", "|---|---|", *rows])


def module_page(module: str) -> str:
    """Return a module's page, on which every one of its public names has an anchor."""
    names = public_names()[module]
    described = [name for name in names if homes().get(name) is name]
    described += [name for name in names if name.is_constant]
    placeholders = [name for name in names if name.is_placeholder]
    others = [name for name in names if name not in described and name not in placeholders]
    children = [each for each in public_names() if each.rpartition(".")[0] == module]

    parts = [f"# {module} {{#{module}}}", _directive(module, **_DOCSTRING_ALONE)]
    parts += [part for name in described for part in _description(name)]
    if others:
        parts += ["## Other names" if described else "## Names", _table(others)]
    if placeholders:
        listed = ", ".join(map(_anchored, placeholders))
        parts += ["## Not offered", f"{_PLACEHOLDERS}\n\n{listed}"]
    if children:
        rows = [f"| {_module_link(each)} | {_summary(import_module(each))} |" for each in children]
        parts += ["## Submodules", "\n".join(["| module | summary |", "|---|---|", *rows])]
    return "\n\n".join(parts) + "\n"


def _directive(path: str, **options: object) -> str:
    """Return the block that mkdocstrings replaces by an object's description."""
    return f"::: {path}\n    options: {json.dumps(options)}"


def _description(name: Name) -> Iterator[str]:
    yield _directive(name.path, members=name.methods or False)
    if name.bases:
        yield f"`{name.name}` derives from {_codes(name.bases)}."
    if name.attributes:
        yield f"Attributes of `{name.name}`: {_codes(name.attributes)}."
    if aliases := [each.path for each, home in homes().items() if home is name is not each]:
        yield f"Other paths to `{name.name}`: {_codes(aliases)}."


def _table(names: list[Name]) -> str:
    rows = []
    for name in names:
        if home := homes().get(name):
            link = f"[{_anchored(name)}]({home.module}.md#{home.path})"
            rows.append(f"| {link} | {_summary(name.value)} |")
        elif not inspect.ismodule(name.value):
            rows.append(f"| {_anchored(name)} | It is described in {_module_link(name.path)}. |")
        else:
            target = _module_link(name.value.__name__)
            rows.append(f"| {_anchored(name)} | This is the module {target}. |")
    return "\n".join(["| name | summary |", "|---|---|", *rows])


def _anchored(name: Name) -> str:
    return f'<span id="{anchor_of(name)}">`{name.name}`</span>'


def _module_link(module: str) -> str:
    return f"[`{module}`]({module}.md)" if module in public_names() else f"`{module}`"


def _codes(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _summary(value: object) -> str:
    return (inspect.getdoc(value) or "").partition("\n")[0]
