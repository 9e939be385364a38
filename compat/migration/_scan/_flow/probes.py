"""Recognises the calls and flags that name a module without an `import` statement."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from compat.migration._libraries import manifests
from compat.migration._scan._flow.values import Imported, Text, Value
from compat.migration._scan._packages import CUDA_ONLY, package_of
from compat.migration._scan._syntax import last_name

_IMPORTERS = ("import_module", "__import__", "resolve_name", "importorskip")
_FINDERS = ("find_spec", "find_loader", "get_loader")
_METADATA = re.compile(
    r"(importlib[._]metadata|pkg_resources)\."
    r"(version|metadata|distribution|files|requires?|get_distribution|Distribution\.from_name)"
)
# Helpers such as `is_package_available("x")` and `try_import("x")`.
_HELPER = re.compile(r"(?i)import(?!an)|available|installed|(module|package)_exists")
_EXCEPTION = re.compile(r"[A-Z]\w*(Error|Exception|Warning|Unavailable|NotAvailable|NotInstalled)")
_QUESTION = re.compile(r"(?i)_*(?:is_)?(\w+?)_(?:is_)?(?:available|installed)|_*ha(?:s|ve)_(\w+)")
_MINIMUM = re.compile(r"_*is_(\w\w+)_min_version")
_FIRST_PARAMETERS = ("name", "modname", "distribution_name", "dist", "fullname")


class Named(NamedTuple):
    """The modules that a call names.

    Attributes:
        modules: Their dotted names.
        raises: Whether the call raises if one is missing.
        gives_the_module: Whether its result is the module, or says whether that is there.
    """

    modules: Sequence[str]
    raises: bool
    gives_the_module: bool = True


def module_named_by(
    call: ast.Call, function: Value, values: Sequence[Value], keywords: Mapping[str | None, Value]
) -> Named | None:
    """Return what a call imports, looks for or asks the metadata of, given its parts' values."""
    first = values[0] if values else next(filter(None, map(keywords.get, _FIRST_PARAMETERS)), None)
    dotted = function.names[0] if isinstance(function, Imported) else last_name(call.func)
    called = dotted.rpartition(".")[2]
    if isinstance(first, Text) and not first.is_a_list:
        names = first.choices
    elif call.args and called in (*_IMPORTERS, *_FINDERS) and (start := _start(call.args[0])):
        return Named([start], called in _IMPORTERS, gives_the_module=False)
    else:
        return None
    if _METADATA.fullmatch(dotted):
        packages = [package_of(re.split(r"[^\w.-]", name)[0]) for name in names]
        return Named(list(filter(None, packages)), raises=True, gives_the_module=False)
    if called in _IMPORTERS:
        package = values[1] if len(values) > 1 else keywords.get("package")
        base = package.choices[0] if isinstance(package, Text) else ""
        names = tuple(base + name if name[:1] == "." else name.partition(":")[0] for name in names)
        is_top_only = called == "__import__" and any("." in name for name in names)
        return Named(names, called != "importorskip", gives_the_module=not is_top_only)
    if called in _FINDERS:
        return Named(names, raises=False)
    if _HELPER.search(called) and not _EXCEPTION.fullmatch(called):
        return Named(names, raises=False, gives_the_module="import" not in called.lower())
    return None


def module_asked_about(node: ast.expr) -> str | None:
    """Return the CUDA-only package that a test such as `is_apex_available()` asks about."""
    asked = _QUESTION.fullmatch(last_name(node.func if isinstance(node, ast.Call) else node))
    if asked is None:
        return None
    name = asked[1] or asked[2]
    packages = map(package_of, [name, re.sub(r"_?\d+$", "", name)])
    return next((package for package in packages if package in CUDA_ONLY), None)


def meets_a_minimum(called: str, values: Sequence[Value]) -> bool | None:
    """Return the answer to a call such as `is_te_min_version("2.0")` about a library of ours."""
    asked = _MINIMUM.fullmatch(called)
    if not (asked and len(values) == 1 and isinstance(values[0], Text)):
        return None
    for library in manifests().values():
        initials = "".join(word[0] for word in library.name.split("_"))
        if library.distribution and asked[1] in (library.name, initials):
            with suppress(InvalidVersion):
                return Version(library.distribution.version) >= Version(values[0].choices[0])
    return None


def _start(node: ast.expr) -> str:
    """Return the package that a name such as `f"pkg.ops.{kind}"` or `"pkg." + kind` starts with."""
    if isinstance(node, ast.JoinedStr) and node.values:
        node = node.values[0]
    elif isinstance(node, ast.BinOp):
        node = node.left
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value
    text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
    return re.split("[{%]", text)[0].rpartition(".")[0]
