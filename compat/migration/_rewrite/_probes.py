"""Finds the strings by which a file asks for a library, and decides which can follow it."""

import ast
import re
from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple, TypeGuard

from compat.migration._catalogue import look_up
from compat.migration._libraries import Manifest, library_of
from compat.migration._source.names import Names

_FINDERS = (
    "importlib.find_loader",
    "importlib.import_module",
    "importlib.util.find_spec",
    "pkgutil.find_loader",
    "pkgutil.get_loader",
    "pkgutil.resolve_name",
    "pydoc.locate",
    "pytest.importorskip",
)
_PATCHERS = re.compile(r"(unittest\.)?mock(er)?\.patch|monkeypatch\.(set|del)attr")
_MAY_ASK = re.compile(
    "import|spec$|module|avail|install|version|require|package|pkg|distribution|metadata|exist"
    "|has_|have_|patch|locate|resolve|resource|entry_points|^exec$|^eval$",
    re.IGNORECASE,
)
_TAKES_ANY_NAME = re.compile(r"__import__|(importlib|pkg_resources|pkgutil)(_\w+)?\..*")
_MAY_FEED_A_VARIABLE = (ast.AnnAssign, ast.Assign, ast.Call, ast.Dict, ast.List, ast.Set, ast.Tuple)
_NAMED = re.compile(r"(?P<name>[A-Za-z_][\w.-]*)(?::[\w.]+| *[\[<>=!~;].*)?")
_IMPORT = re.compile(r"(?:^|;) *(?:import|from) +(?P<name>[\w.]+)", re.MULTILINE)


class Role(Enum):
    """What the program does with a string."""

    FINDS = auto()  # It imports or looks for the module.
    PATCHES = auto()
    LOOKS_UP = auto()  # In `sys.modules`.
    REPLACES = auto()  # In `sys.modules`.
    ASKS = auto()  # In a way that no rewrite can follow, such as by package metadata.
    COMPARES = auto()  # With a class's `__module__`.


_Roles = dict[ast.expr | ast.keyword, Role]


class Probe(NamedTuple):
    """A string, or a keyword's name, that names a library or something in it."""

    node: ast.expr | ast.keyword
    name: str
    library: Manifest
    role: Role

    @property
    def can_move(self) -> bool:
        """Whether it means the same thing in compat with `compat.` in front."""
        follows = self.role in (Role.FINDS, Role.PATCHES, Role.LOOKS_UP)
        return follows and library_of(self.name) is not None and look_up(self.name).served


def find_probes(names: Names, libraries: Collection[Manifest]) -> Iterator[Probe]:
    """Yield each string with which a file asks for one of these libraries."""
    roles: _Roles = {}
    nodes = list(ast.walk(names.tree))
    for node in nodes:  # An inner node comes later, and knows better.
        roles.update(_roles_in(node, names))
    if any(_takes_a_variable(node, names) for node in nodes):
        lists = [node for node in nodes if isinstance(node, _MAY_FEED_A_VARIABLE)]
        held = [each for node in lists for each in ast.iter_child_nodes(node)]
        roles = dict.fromkeys(filter(_is_a_string, held), Role.ASKS) | roles
    for node, role in roles.items():
        for name in _names_in(node):
            library = _library_asked_for(name, libraries)
            if library and not (role is Role.PATCHES and library_of(name) is None):
                yield Probe(node, name, library, role)


def _roles_in(node: ast.AST, names: Names) -> _Roles:
    if isinstance(node, ast.Call):
        return _roles_in_call(node, names)
    if isinstance(node, ast.Subscript) and _is_sys_modules(node.value, names):
        is_read = isinstance(node.ctx, ast.Load)
        return _as_argument(node.slice, Role.LOOKS_UP) if is_read else _all(node, Role.REPLACES)
    if isinstance(node, ast.Compare):
        if _is_sys_modules(node.comparators[0], names):
            return _as_argument(node.left, Role.LOOKS_UP)
        if _has_a_module_name(node):
            return _all(node, Role.COMPARES)
    return {}


def _roles_in_call(call: ast.Call, names: Names) -> _Roles:
    called, arguments = _called(call, names), [*call.args, *[each.value for each in call.keywords]]
    if not arguments or called.endswith(("Error", "Warning")):
        return {}
    if called == "sys.modules.get":
        return _as_argument(arguments[0], Role.LOOKS_UP)
    changes_modules = called.endswith((".dict", "item")) and _is_sys_modules(arguments[0], names)
    if called.startswith("sys.modules.") or changes_modules:
        return _all(call, Role.REPLACES) | dict.fromkeys(call.keywords, Role.REPLACES)
    if called in _FINDERS:
        is_relative = str(getattr(arguments[0], "value", "")).startswith(".")
        return _all(call, Role.ASKS) if is_relative else _as_argument(arguments[0], Role.FINDS)
    if _PATCHERS.fullmatch(called):
        return _as_argument(arguments[0], Role.PATCHES)
    if called.endswith("startswith") and _has_a_module_name(call.func):
        return _all(call, Role.COMPARES)
    if _MAY_ASK.search(called.rpartition(".")[2]) or _TAKES_ANY_NAME.fullmatch(called):
        return _all(ast.Tuple(arguments), Role.ASKS)
    return {}


def _as_argument(node: ast.expr, role: Role) -> _Roles:
    """Give a role to a whole string. The pieces of one that is put together cannot move."""
    return {node: role} if _is_a_string(node) else _all(node, Role.ASKS)


def _all(node: ast.AST, role: Role) -> _Roles:
    return dict.fromkeys(filter(_is_a_string, ast.walk(node)), role)


def _takes_a_variable(node: ast.AST, names: Names) -> bool:
    """Return whether a node asks for a module whose name comes from elsewhere in the file."""
    if isinstance(node, ast.Subscript) and _is_sys_modules(node.value, names):
        return not _is_a_string(node.slice) and getattr(node.slice, "id", "") != "__name__"
    if isinstance(node, ast.Compare) and _is_sys_modules(node.comparators[0], names):
        return not _is_a_string(node.left)
    if isinstance(node, ast.Call) and node.args and not _is_a_string(node.args[0]):
        return bool(_TAKES_ANY_NAME.fullmatch(_called(node, names)))
    return False


def _names_in(node: ast.expr | ast.keyword) -> list[str]:
    """Return the names in a string that is a module, a requirement, or code that imports."""
    text = str(node.arg if isinstance(node, ast.keyword) else getattr(node, "value", ""))
    if named := _NAMED.fullmatch(text):
        return [named["name"].rstrip(".")]
    return _IMPORT.findall(text)


def _library_asked_for(name: str, libraries: Collection[Manifest]) -> Manifest | None:
    """Return the library of a module, of its package, or of a distribution such as `x-cu120`."""
    for library in libraries:
        if library_of(name) is library or name in library.packages:
            return library
        spellings = [package.replace("_", "-") for package in library.packages]
        if any(re.fullmatch(rf"{each}(-[\w-]+)?", name, re.IGNORECASE) for each in spellings):
            return library
    return None


def _called(call: ast.Call, names: Names) -> str:
    if meanings := names.meanings(call.func):
        return meanings[0]
    if isinstance(call.func, ast.Attribute):
        return f"{getattr(call.func.value, 'id', '')}.{call.func.attr}"
    return getattr(call.func, "id", "")


def _is_sys_modules(node: ast.expr, names: Names) -> bool:
    if isinstance(node, ast.Call):
        return _called(node, names) == "sys.modules.keys"
    return "sys.modules" in names.meanings(node) or getattr(node, "value", "") == "sys.modules"


def _has_a_module_name(node: ast.AST) -> bool:
    return any(getattr(each, "attr", "") == "__module__" for each in ast.walk(node))


def _is_a_string(node: ast.AST) -> TypeGuard[ast.Constant]:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
