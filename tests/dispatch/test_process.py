"""What is decided once a process: imports, environment variables and entry points."""

import os
import subprocess
import sys

import pytest

CALL = """
import torch, compat
from compat._ops.voxels.voxelize import make_voxel_grid, voxelize
with compat.trace() as trace:
    voxelize(torch.zeros(1, 3), make_voxel_grid([1e-9] * 3, [0] * 3 + [1] * 3), 1, 1)
print(trace.calls[0].backend)
"""


@pytest.fixture
def python(tmp_path):
    def run(script, **variables):
        done = subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        return done.stdout.strip() or done.stderr.strip().splitlines()[-1]

    return run


def test_importing_compat_imports_nothing_else(python):
    script = (
        "import sys, compat; print([m for m in sys.modules if m.startswith(('torch', 'compat.'))])"
    )
    assert python(script) == "[]"


def test_running_an_op_does_not_import_dynamo(python):
    assert python(CALL + "import sys; print('torch._dynamo' in sys.modules)").endswith("False")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"COMPAT_STRICT": "1"}, "strict mode: voxelize on cpu falls back"),
        ({"COMPAT_STRICT": "1", "COMPAT_BACKEND": "reference"}, "reference"),
        ({"COMPAT_STRICT": "maybe"}, "COMPAT_STRICT must be 0 or 1, not 'maybe'"),
        ({"COMPAT_BACKEND": "gpu"}, "unknown backend 'gpu'"),
    ],
)
def test_environment_variables(python, variables, expected):
    assert expected in python(CALL, **variables).removeprefix("compat.").split("(")[0]


def test_entry_points_add_backends_and_a_broken_one_gives_its_reason(python, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "from compat.backends import Backend\n"
        "backend = Backend('plugin', devices=['cpu'])\n"
        "backend.kernel('voxelize')(lambda *args: None)\n"
    )
    metadata = tmp_path / "plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[compat.backends]\nplugin = plugin:backend\nbroken = absent:backend\nodd=plugin:Backend\n"
    )
    reasons = "for name in 'broken', 'odd': print(compat.dispatch.backends()[name].reason)"
    assert python(CALL + reasons).splitlines() == [
        "plugin",
        "absent:backend failed to load: ModuleNotFoundError: No module named 'absent'",
        "plugin:Backend is not a compat.backends.Backend",
    ]
