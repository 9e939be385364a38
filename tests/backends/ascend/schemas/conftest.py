"""Imports the real torch_npu on a machine without CANN, over libraries that do nothing.

REAL_TORCH_NPU names the DIR of `pip install --no-deps --target DIR torch_npu`. Its schemas and
Meta kernels then work, and nothing else does. The import patches torch for good, so run this
folder in a process of its own.
"""

import ctypes
import importlib
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
import torch

# The first of these defines every symbol.
CANN_LIBRARIES = (
    "ascendcl",
    "hccl",
    "acl_op_compiler",
    "ge_runner",
    "graph",
    "acl_tdt_channel",
    "opapi",
)


def _build(folder, name, source=""):
    library = folder / f"lib{name}.so"
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def _missing_symbols(package, folder):
    extensions = list(package.glob("_C.*.so"))
    if not extensions:
        raise pytest.UsageError(f"REAL_TORCH_NPU: {package} is not the real torch_npu")
    paths = os.pathsep.join(
        map(str, [folder, Path(torch.__file__).parent / "lib", package / "lib"])
    )
    environment = os.environ | {"LD_LIBRARY_PATH": paths, "LC_ALL": "C"}
    report = subprocess.run(
        ["ldd", "-r", extensions[0]], env=environment, text=True, capture_output=True, check=False
    )
    symbols = set(re.findall(r"undefined symbol: (\w+)", report.stdout + report.stderr))
    return sorted(name for name in symbols if not name.startswith(("Py", "_Py")))


def _definition(symbol):
    if symbol == "aclrtGetSocName":
        return f'const char *{symbol}(void) {{ return "Ascend910B1"; }}\n'
    return f"long {symbol}(void) {{ return 0; }}\n"


def _import_real(folder):
    if "torch_npu" in sys.modules:
        raise pytest.UsageError("torch_npu is already imported: take the stand-ins off PYTHONPATH")
    package = folder if (folder / "__init__.py").exists() else folder / "torch_npu"
    with tempfile.TemporaryDirectory() as temporary:
        built = Path(temporary)
        libraries = [_build(built, name) for name in CANN_LIBRARIES]
        source = "".join(map(_definition, _missing_symbols(package, built)))
        _build(built, CANN_LIBRARIES[0], source)
        # LD_LIBRARY_PATH is read only when a process starts, but a loaded library is found by name.
        for library in libraries:
            ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)
    sys.path.insert(0, str(package.parent))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "invalid escape sequence")  # Dozens, in its manuals.
        importlib.import_module("torch_npu")
    # Attention's Meta kernel would start the device, to decide on a warning.
    if registrations := sys.modules.get("torch_npu.op_plugin.meta._meta_registrations"):
        registrations._npu_fusion_attention_warning_printed = True


if os.environ.get("REAL_TORCH_NPU"):
    _import_real(Path(os.environ["REAL_TORCH_NPU"]).resolve())
else:
    collect_ignore_glob = ["*"]
