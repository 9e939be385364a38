"""compat stands in only for an extension that is missing or cannot run, and a port comes first."""

import importlib.util
import shutil
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

RUN = ("-m", "compat", "run")
SO = EXTENSION_SUFFIXES[0]
OWN = "def forward(): return 'own'"
OURS = "'compat._extensions.openpcdet.bev_pool_ext' has no attribute"
TRY = """
from importlib import import_module
import sys
for name in sys.argv[1:]:
    try:
        print(import_module(name).forward())
    except Exception as error:
        print(type(error).__name__, error)
"""
# The files of a project, the module that is imported, and a part of what calling into it gives.
CASES = [
    ({"file/bev_pool_ext.py": OWN}, "file.bev_pool_ext", "own"),
    ({"package/bev_pool_ext/__init__.py": OWN}, "package.bev_pool_ext", "own"),
    ({"facade/iou3d_nms_cuda.py": OWN}, "facade.iou3d_nms_cuda", "own"),
    ({"both/bev_pool_ext.py": OWN, f"both/bev_pool_ext{SO}": "?"}, "both.bev_pool_ext", "own"),
    ({"typo/bev_pool_ext.py": "import nmupy"}, "typo.bev_pool_ext", "No module named 'nmupy'"),
    ({"sources/bev_pool_ext/a.cu": ""}, "sources.bev_pool_ext", OURS),
    ({f"broken/bev_pool_ext{SO}": "?"}, "broken.bev_pool_ext", OURS),
    ({"sources/acme_ext/a.cu": ""}, "sources.acme_ext", "that is not built"),
    ({f"broken/acme_ext{SO}": "?"}, "broken.acme_ext", "--extension broken.acme_ext="),
    ({"plain.py": OWN}, "plain", "own"),
    ({"half/__init__.py": f"from half._C import knn\n{OWN}"}, "half", "own"),
    ({}, "half._C", "NotImplementedError half._C.forward"),
    ({"loose/python.py": OWN}, "loose.python", "own"),
    ({"failing.py": "import its_kernels"}, "failing", "failed to load (No module named 'its_k"),
    ({"ports/knn_cuda.py": OWN, "ops/knn_cuda.py": "1 / 0"}, "ops.knn_cuda", "own"),
    ({"my port.py": OWN}, "ops.ingroup_inds_cuda", "own"),
    ({"kit/__init__.py": "", "kit/sub.py": "forward = lambda: __name__"}, "vendor.sub", "kit.sub"),
    ({}, "ops.lost", "RuntimeError compat: absent, the port of ops.lost, failed"),
]
PORTS = ["knn_cuda=ports.knn_cuda", "ingroup_inds_cuda=my port.py", "vendor=kit", "lost=absent"]


@pytest.mark.parametrize("device", [[], ["--device", "cpu"]], ids=["any_device", "cpu"])
def test_what_a_project_has_in_python_is_used(project, python, device):
    project({name: text for files, _, _ in CASES for name, text in files.items()})
    options = [*device, "--unbuilt", "plain,half,loose,failing,acme_ext"]
    options += [f"--extension={port}" for port in PORTS]
    done = python(*RUN, *options, "-c", TRY, *[module for _, module, _ in CASES])
    for (_, module, expected), line in zip(CASES, done.stdout.splitlines(), strict=True):
        assert line == "own" if expected == "own" else expected in line, module


def test_a_build_that_loads_is_used_unless_there_is_no_gpu(project, python):
    built = importlib.util.find_spec("_bisect")
    if not built.has_location:
        pytest.skip("this Python has no compiled file to borrow")
    root = project({"ops/__init__.py": ""})
    shutil.copy(built.origin, root / f"ops/_bisect{SO}")
    program = [
        "--unbuilt",
        "ops._bisect",
        "-c",
        "from ops import _bisect as b; b.insort_left([], 1)",
    ]
    python(*RUN, *program)
    assert "is built for a GPU" in python(*RUN, "--device", "cpu", *program, status=1).stderr
