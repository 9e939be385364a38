"""The manifests agree with the facades and the originals, and they alone name the libraries."""

import ast
import re
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest

import compat
from compat.migration import _libraries
from compat.migration._catalogue import look_up, served_modules
from compat.migration._catalogue._facades import offered_names, placeholders
from compat.migration._libraries import (
    Extension,
    Manifest,
    RegistryKey,
    extension_in,
    manifests,
    manifests_named,
)

ROOT, PACKAGE = Path(__file__).parents[2], Path(compat.__file__).parent
each_library = pytest.mark.parametrize("library", manifests().values(), ids=manifests())


def test_the_tools_import_neither_torch_nor_a_facade(project, python):
    project({"a.py": "import spconv.pytorch, mmcv.ops\nfrom . import iou3d_nms_cuda"})
    program = """
import sys, compat
from compat.cli import main
from compat.migration._libraries import manifests
compat.install()
assert main(["scan", "."]) == main(["migrate", "."]) == 0
facades = [f"compat.{package}" for each in manifests().values() for package in each.packages]
print("loaded:", [name for name in ("torch", "numpy", *facades) if name in sys.modules])
"""
    assert python("-c", program).stdout.endswith("loaded: []\n")


def words_in_code(file):
    """The words of a file's names and strings. Docstrings and comments are prose."""
    tree = ast.parse(file.read_text())
    prose = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if id(node) not in prose:
            yield from [value for _, value in ast.iter_fields(node) if isinstance(value, str)]


def test_no_tool_names_a_library():
    names = set(manifests())
    for library in manifests().values():
        names |= {*library.packages, *[each.name for each in library.extensions]}
        names |= {module.partition(".")[0] for module in library.build_outputs}
    pattern = re.compile(rf"(?<![a-z])({'|'.join(names)})(?![a-z])", re.IGNORECASE)
    commands = ("scan", "scan_html", "scan_summary", "migrate", "run", "project")
    files = [
        *(PACKAGE / "migration").rglob("*.py"),
        *[PACKAGE / "cli" / f"_{name}.py" for name in commands],
        *[PACKAGE / "_base" / f"{name}.py" for name in ("aliases", "real_modules")],
        *[ROOT / "tools" / f"{name}.py" for name in ("support_table", "op_backends", "layers")],
    ]
    # A package may stay in the list of CUDA-only ones after it has gained a manifest.
    exempt = [PACKAGE / f"migration/_libraries/{name}.py" for name in manifests()]
    exempt.append(PACKAGE / "migration/_scan/_packages.py")
    found = [
        (file.name, word)
        for file in files
        if file not in exempt
        for word in words_in_code(file)
        if pattern.search(word)
    ]
    assert len(files) > 40
    assert found == []


@each_library
def test_the_names_read_from_a_facades_source_are_those_that_it_has(library):
    modules = {facade: import_module(facade) for _, facade in served_modules(library)}
    for facade, module in modules.items():
        listed = {name: getattr(module, name, module) for name in vars(module).get("__all__", ())}
        present = {
            name: value
            for name, value in (listed | vars(module)).items()
            if not isinstance(value, ModuleType) and not getattr(value, "_is_stand_in", False)
        }
        required = {
            name
            for name, value in present.items()
            if name in vars(module).get("__all__", ())
            or (name[0] != "_" and getattr(value, "__module__", "") in modules)
        }
        assert required <= offered_names(facade) <= present.keys(), facade


@each_library
def test_the_placeholders_read_from_a_facades_source_are_those_that_it_makes(library):
    for name, facade in served_modules(library):
        module = import_module(facade)
        for each in placeholders(facade):
            assert getattr(module, each)._is_stand_in
            assert look_up(f"{name}.{each}").is_placeholder
        on_demand = placeholders(facade) or offered_names(facade) - vars(module).keys()
        assert on_demand or "__getattr__" not in vars(module), facade


@each_library
def test_what_a_manifest_names_exists(library):
    assert manifests_named(library.companions) == [manifests()[n] for n in library.companions]
    for name in [*library.modules, *[each.layer for each in library.registry_keys]]:
        assert look_up(name).served, name
    for name in library.loaded_with_package:
        package, _, child = name.partition(".")
        assert getattr(import_module(f"compat.{package}"), child).__name__ == f"compat.{name}"
    if library.distribution:
        facade = import_module(f"compat.{library.packages[0]}")
        assert facade.__version__ == library.distribution.version


@pytest.mark.oracle("mmcv")
def test_mmcvs_keys_are_those_that_its_own_source_registers():
    theirs = set()
    for file in (Path(find_spec("mmcv").origin).parent / "ops").glob("*.py"):
        decorated = r"^@MODELS.register_module\((?:name=)?'?(\w*)'?\)\nclass (\w+)"
        found = re.findall(decorated, file.read_text(), re.MULTILINE)
        theirs |= {(key or name, name) for key, name in found}
    keys = [each for each in manifests()["mmcv"].registry_keys if each.registry]
    assert {(each.key, each.layer.rpartition(".")[2]) for each in keys} == theirs


@pytest.mark.parametrize(
    ("installed", "offered"),
    [("1.4.0", False), ("1.4.6", True), ("1.10", True), ("2.0.0rc4", True), ("", True)],
)
def test_a_key_is_offered_from_its_release_on(installed, offered):
    assert RegistryKey("A", "a.A", since="1.4.6").is_in_release(installed) == offered


def test_the_longer_of_two_projects_extension_names_wins(monkeypatch):
    fork = Manifest(name="fork", extensions=[Extension("fork.ops.bev_pool_ext")])
    libraries = manifests() | {"fork": fork}
    monkeypatch.setattr(_libraries, "manifests", lambda: libraries)
    monkeypatch.setattr(_libraries, "_by_last_part", _libraries._by_last_part.__wrapped__)
    assert extension_in("my.fork.ops.bev_pool_ext.forward") == (fork, *fork.extensions, ["forward"])
    assert extension_in(".bev_pool_ext", package="fork.ops").library is fork
    assert extension_in("pitchfork.ops.bev_pool_ext").library.name == "openpcdet"


def test_a_mistake_in_a_manifest_is_named(monkeypatch):
    with pytest.raises(TypeError, match="modules in the manifest of acme cannot be one string"):
        Manifest(name="acme", modules="acme")
    with pytest.raises(ValueError, match="needs modules, extensions or kernel_files"):
        Manifest(name="acme")
    module = sys.modules["compat.migration._libraries.cumm"]
    monkeypatch.setattr(module, "MANIFEST", replace(module.MANIFEST, name="acme"))
    with pytest.raises(ValueError, match=r"cumm\.py has the name 'acme'"):
        manifests.__wrapped__()
