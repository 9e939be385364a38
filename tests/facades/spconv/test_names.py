"""Every public name of the real spconv is offered, or else is listed here and raises."""

import ast
import subprocess
import sys
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

# docs/spconv.md describes these.
LACKING = {
    "int8 and torch.fx": """
        pytorch.quantization* pytorch.interpreter constants:SPCONV_FX_TRACE_MODE *:*INT8*
        pytorch.conv:DEFAULT_SPARSE_CONV_TYPES pytorch.conv:SparseConvolutionBase
        pytorch.pool:ALL_POOL_LAYERS
    """,
    "the build, the tuner and the kernels": """
        __version__ algo algocore build csrc* gencode* core:*_PARAMS core:AlgoHint
        cppconstants:BUILD_* cppconstants:COMPILED_* pytorch.cppcore:Torch* pytorch.cppcore:get_*
        pytorch.cppcore:torch_tensors_to_tv pytorch.ops:DEBUG* pytorch.ops:INT32_MAX
        constants:PACKAGE_* constants:EDITABLE_INSTALLED constants:DISABLE_JIT constants:AllocKeys
        constants:NDIM_DONT_CARE constants:SPCONV_CPP_* constants:*NVRTC* constants:*_SPLITK
        constants:SPCONV_DEBUG_CPP_ONLY constants:SPCONV_DEBUG_WEIGHT constants:*_SIZE_SCALE
        constants:SPCONV_DO_SORT pytorch.conv:FILTER_HWIO pytorch.constants:is_amp_enabled
        pytorch.functional:identity_decorator
    """,
    "its own tests and benchmarks": "benchmark* test_utils pytorch.hash:main",
    "what only raises in spconv": "pytorch.ops:fused_indice_conv",
}


def public_names(file):
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
        yield from [each.id for each in getattr(node, "targets", ()) if isinstance(each, ast.Name)]


@pytest.mark.oracle
def test_what_is_lacking_is_listed_and_named():
    root, errors = Path(find_spec("spconv").origin).parent, {}
    for file in root.rglob("*.py"):
        parts = [
            part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"
        ]
        try:
            module = import_module(".".join(["compat.spconv", *parts]))
        except ModuleNotFoundError as error:
            errors[error.name.removeprefix("compat.spconv.")] = error
            continue
        for name in public_names(file):
            if not name.startswith("_") and not hasattr(module, name):
                with pytest.raises(AttributeError, match=name) as raised:
                    getattr(module, name)
                errors[f"{'.'.join(parts)}:{name}"] = raised.value
    patterns = " ".join(LACKING.values()).split()
    assert [name for name in errors if not any(fnmatchcase(name, each) for each in patterns)] == []
    assert [each for each in patterns if not any(fnmatchcase(name, each) for name in errors)] == []


def test_submodules_are_attributes_as_in_spconv():
    code = "import compat as s; s.hash.HashTable; p = s.spconv.pytorch; p.constants; p.cppcore"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
