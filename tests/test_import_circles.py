"""No module of compat imports itself through others, even in a function or only for its types."""

import ast
import os
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import compat


def module_files(package):
    """Each module's file by name. In a clone, some of compat's folders are links."""
    files = {}
    for folder, _, names in os.walk(package, followlinks=True):
        for file in (Path(folder, name) for name in names if name.endswith(".py")):
            parts = file.relative_to(package.parent).with_suffix("").parts
            files[".".join(parts).removesuffix(".__init__")] = file
    return files


def imported_by(module, files):
    file = files[module]
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in files else source


def find_circle(package):
    """The modules of one circle, each of which imports the next, or an empty list."""
    files = module_files(package)
    imports = {module: set(imported_by(module, files)) - {module} for module in files}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_compat_has_no_import_circle():
    assert find_circle(Path(compat.__file__).parent) == []


@pytest.mark.parametrize(
    "way_back",
    [
        "def late():\n    import shop.first",
        "if TYPE_CHECKING:\n    from shop.first import Name",
        "from .. import first",
    ],
    ids=["in_a_function", "for_types", "relative"],
)
def test_a_hidden_circle_is_found(tmp_path, way_back):
    (tmp_path / "shop/inner").mkdir(parents=True)
    (tmp_path / "shop/first.py").write_text("from shop.inner import Name")
    (tmp_path / "shop/inner/__init__.py").write_text(way_back)
    assert set(find_circle(tmp_path / "shop")) == {"shop.first", "shop.inner"}
