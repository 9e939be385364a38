"""Every name and submodule of `mmcv.ops`, read from mmcv-lite's source."""

import ast
import inspect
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


# What mmcv defines only on the way to its own kernels.
INTERNALS = {
    "bias_act": "EasyDict",
    "cc_attention": "NEG_INF_DIAG",
    "diff_iou_rotated": "SortVertices box1_in_box2 box_in_box box_intersection build_vertices "
    "calculate_area sort_indices",
    "fused_bias_leakyrelu": "FusedBiasLeakyReLUFunctionBackward",
}


def public_definitions(folder):
    for path in folder.glob("[a-z]*.py"):
        for node in ast.parse(path.read_text()).body:
            name = getattr(node, "name", "_")
            if name[0] != "_" and name not in INTERNALS.get(path.stem, "").split():
                yield import_module(f"compat.ops.{path.stem}"), node


def test_each_function_and_class_takes_the_same_parameters(folder):
    wrong = []
    for module, node in public_definitions(folder):
        pairs = [(node, getattr(module, node.name), 0)]
        if isinstance(node, ast.ClassDef):
            ours, methods = pairs[0][1], {getattr(each, "name", ""): each for each in node.body}
            if any(ast.unparse(base).endswith("Function") for base in node.bases):
                pairs = [(methods["forward"], ours.apply, 1)]
            else:
                shared = methods.keys() & {"__init__", "forward"}
                pairs = [(methods[name], getattr(ours, name), 0) for name in shared]
        for theirs, function, skipped in pairs:
            names = [each.arg for each in theirs.args.args[skipped:]]
            taken = list(inspect.signature(function).parameters)
            if "args" not in taken and taken[: len(names)] != names:
                wrong.append((node.name, names, taken))
    assert wrong == []
