"""Every name and submodule of `mmcv.ops`, read from mmcv-lite's source."""

import ast
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import compat.ops

pytestmark = pytest.mark.oracle("mmcv")


@pytest.fixture
def folder():
    return Path(find_spec("mmcv").origin).parent / "ops"


def test_each_name_is_offered_at_the_top_and_in_its_submodule(folder):
    statements = ast.parse((folder / "__init__.py").read_text()).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom) and node.level]
    places = {
        alias.asname or alias.name: (node.module, alias.name)
        for node in imports
        for alias in node.names
    }
    assert set(places) <= set(compat.ops.__all__)
    assert len(compat.ops.__all__) == 124
    for name, (module, own_name) in places.items():
        ours = import_module(f"compat.ops.{module}")
        assert getattr(compat.ops, name) is getattr(ours, own_name)
        assert callable(getattr(compat.ops, name))


def test_each_submodule_imports(folder):
    names = [path.stem for path in folder.glob("[a-z]*.py")]
    assert [name for name in names if find_spec(f"compat.mmcv.ops.{name}") is None] == []
