"""An op has one `<family>/<name>`: in its definition, in each backend, in csrc/ and in tests/ops.

The Python is read from the compat that is installed, and csrc/ from beside these tests.
"""

import ast
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import compat.backends
from compat._ops import all_ops
from compat.dispatch import backends

FAMILIES = {
    "attention",
    "boxes",
    "conv",
    "experts",
    "fp8",
    "graphs",
    "image",
    "losses",
    "points",
    "rois",
    "scatter",
    "sde",
    "sparse",
    "transformer",
    "voxels",
}
TESTS = Path(__file__).parent
CSRC = TESTS.parents[1] / "csrc"
DEFINITIONS = Path(compat.__file__).parent / "_ops"
BACKENDS = Path(compat.backends.__file__).parent
PROGRAMS = BACKENDS / "triton" / "_jit"
# Pickles name functions by these modules, which only import them.
OLD_PATHS = {"point_search", "polygons"}
# They build the tables of all sparse ops, so they belong to none.
SHARED_PROGRAMS = {"sparse/bitmap", "sparse/sites"}
# The containers use it in place of torch's own modules, so it is no op's.
CPP_WITHOUT_AN_OP = {"sparse/norm"}


def public_folders(folder):
    """A folder that holds only Python's caches is left over from an older checkout."""
    return {path.parent.name for path in folder.glob("[!_]*/*.py")}


def public_modules(folder):
    return {path.stem for path in folder.glob("[!_]*.py")}


def family_modules(folder):
    """The `<family>/<name>` of each public module, or package, in the folder's families."""
    return {
        f"{family}/{name}"
        for family in public_folders(folder)
        for name in public_modules(folder / family) | public_folders(folder / family)
    }


def nodes(file, kind):
    return [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, kind)]


PLACES = {
    name: op.function.__module__.removeprefix("compat._ops.").replace(".", "/")
    for name, op in all_ops().items()
}
every_backend = pytest.mark.parametrize("package", sorted(public_folders(BACKENDS)))


def test_the_definitions_lie_in_the_families():
    assert public_folders(DEFINITIONS) == FAMILIES
    assert public_modules(DEFINITIONS) == OLD_PATHS
    assert set(PLACES.values()) <= family_modules(DEFINITIONS)


@pytest.fixture(scope="module")
def registered_in():
    return json.loads(subprocess.check_output([sys.executable, TESTS / "kernel_places.py"]))


@every_backend
def test_each_kernel_is_registered_at_its_definitions_path(package, registered_in):
    assert registered_in[package] == {
        op: f"compat.backends.{package}.{PLACES[op].replace('/', '.')}"
        for op in backends()[package].kernels
    }


@every_backend
def test_a_backends_public_modules_are_those_of_its_kernels(package):
    assert public_modules(BACKENDS / package) == set()
    assert public_folders(BACKENDS / package) <= FAMILIES
    assert family_modules(BACKENDS / package) == {PLACES[op] for op in backends()[package].kernels}


def test_nothing_lies_loose_beside_the_backends():
    public = [getattr(compat.backends, name) for name in compat.backends.__all__]
    homes = {value.__module__.removeprefix("compat.backends.") for value in public}
    assert {path.stem for path in BACKENDS.glob("*.py")} == {"__init__", "geometry", *homes}
    assert public_folders(BACKENDS / "_shared") <= FAMILIES


def entries_called_by(file):
    return set(re.findall(r"native\(\)\.(\w+)", file.read_text()))


def helpers_of(file):
    """The private and shared modules of backends/ that the file imports."""
    for node in nodes(file, ast.ImportFrom):
        for name in [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]:
            path = BACKENDS / f"{name.removeprefix('compat.backends.').replace('.', '/')}.py"
            if "._" in name and path.exists():
                yield path


def test_each_cpp_entry_lies_at_the_path_of_the_kernel_that_calls_it():
    exported = defaultdict(set)
    for file in CSRC.rglob("*.cpp"):
        parts = file.relative_to(CSRC).with_suffix("").parts
        entries = re.findall(r"EXPORT\((\w+)\)", file.read_text())
        defines_a_header = file.with_suffix(".h").exists() and not entries
        if parts[0] != "core" and not defines_a_header:
            exported["/".join(parts[:2])] |= set(entries)
    kernels = family_modules(BACKENDS / "cpu")
    assert exported.keys() <= kernels | CPP_WITHOUT_AN_OP
    for place in kernels:
        file = BACKENDS / "cpu" / f"{place}.py"
        # A helper may serve several kernels, and its entries lie with one of them.
        through_helpers = set().union(*map(entries_called_by, helpers_of(file)))
        assert entries_called_by(file) == exported[place] - through_helpers, place
    assert {path.name for path in CSRC.iterdir()} <= {"core", *FAMILIES}


def programs_launched_by(file):
    """A launch names its program in a string that starts with `family.name.`."""
    texts = [node.value for node in nodes(file, ast.Constant) if isinstance(node.value, str)]
    names = [re.fullmatch(r"(\w+)\.(\w+)\.\w*", text) for text in texts]
    return {f"{name[1]}/{name[2]}" for name in names if name and name[1] in FAMILIES}


def test_each_triton_program_lies_at_the_path_of_the_kernel_that_launches_it():
    kernels = family_modules(BACKENDS / "triton")
    assert family_modules(PROGRAMS) == kernels | SHARED_PROGRAMS
    for place in kernels:
        file = BACKENDS / "triton" / f"{place}.py"
        assert programs_launched_by(file) <= {place}, place
        helpers = map(programs_launched_by, file.parent.glob("_*.py"))
        assert place in programs_launched_by(file).union(*helpers)


def verified_in(file):
    """The ops that the file's `verifies` marks name. conftest.py sees that they are run."""
    calls = nodes(file, ast.Call)
    marks = [call for call in calls if ast.unparse(call.func) == "pytest.mark.verifies"]
    return {ast.literal_eval(op) for mark in marks for op in mark.args}


def test_each_op_is_verified_at_its_definitions_path():
    files = {
        f"{file.parent.name}/{file.stem.removeprefix('test_')}": file
        for file in TESTS.glob("*/test_*.py")
    }
    assert files.keys() <= family_modules(DEFINITIONS)
    verified = {(op, place) for place, file in files.items() for op in verified_in(file)}
    assert verified == set(PLACES.items())
