"""Which instruction sets a build has, and which of them is loaded."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from compat.backends._shared import compiled

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="others have one set")

EVERY_SET = ["baseline", "avx2", "avx512"]
AVX2 = "sse2 avx2 fma f16c"
AVX512 = f"{AVX2} avx512f avx512vl avx512bw avx512dq"
PRINT_THE_MODULES = """
import pathlib, runpy, sys, setuptools

pathlib.Path.read_text = lambda cpuinfo: sys.argv[1]
setuptools.setup = lambda ext_modules, **_: print(*(e.name.split("_")[-1] for e in ext_modules))
runpy.run_path("setup.py")
"""


@pytest.mark.parametrize(
    ("caller", "features", "wanted", "expected"),
    [
        ("pip install .", AVX512, "", ["avx512", "fallback"]),
        ("pip install .", f"{AVX2} avx512f", "", ["avx2", "fallback"]),
        ("pip install .", "sse2 avx", "", ["baseline"]),
        ("pip install .", AVX2, "all", EVERY_SET),
        ("tox", AVX2, "native", ["avx2"]),
        ("pip wheel --wheel-dir install .", AVX2, "", EVERY_SET),
        ("python -m build", "sse2", "", EVERY_SET),
    ],
)
def test_only_an_install_leaves_sets_out(caller, features, wanted, expected):
    pytest.importorskip("setuptools")
    # The shell stays as the build's parent, with the caller's words as its arguments.
    shell = ["sh", "-c", '"$0" -c "$1" "$2"; exit', sys.executable, PRINT_THE_MODULES, features]
    printed = subprocess.check_output(
        [*shell, *caller.split()],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "COMPAT_INSTRUCTION_SETS": wanted},
        text=True,
    )
    assert printed.split() == expected


def pretend(monkeypatch, cpu, built):
    monkeypatch.setattr(compiled, "instruction_set", lambda: cpu)
    monkeypatch.setattr(compiled, "find_spec", lambda name: name.split("_")[-1] in built or None)
    monkeypatch.setattr(compiled, "import_module", lambda name: name.split("_")[-1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cpu", "built", "expected"),
    [
        ("avx2", EVERY_SET, "avx2"),
        ("avx512", ["avx512", "fallback"], "avx512"),
        ("avx512", ["avx2", "fallback"], "avx2"),
        ("avx2", ["baseline"], "baseline"),
    ],
)
def test_the_widest_set_that_runs_here_is_loaded(monkeypatch, cpu, built, expected):
    pretend(monkeypatch, cpu, built)
    assert compiled.native.__wrapped__() == expected


@pytest.mark.parametrize("cpu", ["avx2", "baseline"])
def test_an_older_cpu_gets_the_fallback_and_a_warning(monkeypatch, cpu):
    pretend(monkeypatch, cpu, ["avx512", "fallback"])
    with pytest.warns(UserWarning, match="COMPAT_INSTRUCTION_SETS"):
        assert compiled.native.__wrapped__() == "fallback"
