"""Projects' Python files of `numba.cuda` kernels, and when ours take their place."""

import json

import pytest

RUN = ("-m", "compat", "run")
KITTI = "fork/kitti_object_eval_python/rotate_iou.py"
KERNELS = """
from numba import cuda

@cuda.jit("(float32[:],)")
def kernel(boxes):
    pass

def rotate_iou_gpu_eval(boxes, query_boxes, criterion=-1, device_id=0):
    return kernel(boxes)

def rotate_nms_gpu(boxes):
    return kernel(boxes)
"""
PORT = "def rotate_iou_gpu_eval(boxes, query_boxes):\n    pass"
# Like numba, it compiles a kernel that has a signature at once.
NUMBA_CUDA = """
def is_available():
    return {has_a_gpu}

def jit(signature):
    if not is_available():
        raise RuntimeError("Error at driver init")
    return lambda kernel: kernel
"""
# The facade's own import would cost each of these programs seconds.
WHOSE = """
import sys, types
from importlib import import_module
facade = sys.modules["compat._extensions.kitti.rotate_iou"] = types.ModuleType("facade")
exec("def rotate_iou_gpu_eval(): pass", vars(facade))
facade.rotate_iou_gpu_eval.__module__ = "compat._extensions.kitti.rotate_iou"

def whose(module="fork.kitti_object_eval_python.rotate_iou"):
    ours = import_module(module).rotate_iou_gpu_eval is facade.rotate_iou_gpu_eval
    print("ours" if ours else "own")
"""


@pytest.fixture
def machine(project):
    def write(has_a_gpu, files=None):
        numba = {"numba/__init__.py": "", "numba/cuda.py": NUMBA_CUDA.format(has_a_gpu=has_a_gpu)}
        project({KITTI: KERNELS, "whose.py": WHOSE} | numba | (files or {}))

    return write


def test_a_metric_runs_without_a_gpu(machine, python):
    program = """
        import numpy as np
        from fork.kitti_object_eval_python.rotate_iou import rotate_iou_gpu_eval
        print(rotate_iou_gpu_eval(np.array([[0, 0, 2, 2, 0]]), np.array([[1, 0, 2, 2, 0]]), 2))
    """
    machine(False, {"test.py": program})
    assert "Error at driver init" in python("test.py", status=1).stderr
    assert python(*RUN, "test.py").stdout == "[[2.]]\n"


@pytest.mark.parametrize(
    ("has_a_gpu", "call", "expected"),
    [
        (False, "install()", "ours"),
        (False, "install('openpcdet')", "ours"),
        (True, "install()", "own"),
        (True, "install('mmdet3d')", "own"),
        (True, "install('openpcdet')", "ours"),
        (True, "install(device='cpu')", "ours"),
    ],
)
def test_the_projects_kernel_runs_where_it_can(machine, python, has_a_gpu, call, expected):
    machine(has_a_gpu)
    program = f"import compat, whose; compat.{call}; whose.whose()"
    assert python("-c", program).stdout == f"{expected}\n"


@pytest.mark.parametrize(("has_a_gpu", "only"), [(False, "spconv"), (True, "openpcdet")])
def test_only_neither_withholds_ours_nor_lets_a_gpu_keep_it_out(machine, python, has_a_gpu, only):
    machine(has_a_gpu, {"test.py": "import whose; whose.whose()"})
    assert python(*RUN, "--only", only, "test.py").stdout == "ours\n"


def test_a_file_is_known_by_its_folder_and_its_content(machine, python):
    files = {
        "mmdet3d/evaluation/functional/kitti_utils/rotate_iou.py": (KERNELS, "ours"),
        "mmdet3d/core/evaluation/kitti_utils/rotate_iou.py": (KERNELS, "ours"),
        "pcdet/datasets/once/once_eval/iou_utils.py": (KERNELS, "ours"),
        "unrelated/iou_utils.py": (KERNELS, "own"),
        "my_kitti_utils/rotate_iou.py": (KERNELS, "own"),
        "ported/kitti_utils/rotate_iou.py": (PORT, "own"),
    }
    modules = [file.removesuffix(".py").replace("/", ".") for file in files]
    program = f"""
        import sys, compat, whose
        compat.install(["openpcdet", "mmdet3d"])
        sys.path.append("kitti-object-eval-python")
        for module in {[*modules, "rotate_iou"]}:
            whose.whose(module)
        from importlib.util import find_spec
        print(find_spec("kitti_utils.rotate_iou"))
    """
    machine(True, {file: code for file, (code, _) in files.items()})
    others = {"kitti-object-eval-python/rotate_iou.py": KERNELS, "kitti_utils/__init__.py": ""}
    machine(True, others | {"a.py": program})
    assert python("a.py").stdout.split() == [*[who for _, who in files.values()], "ours", "None"]


@pytest.mark.parametrize("has_a_gpu", [False, True])
def test_a_name_that_compat_lacks_fares_as_it_does_without_compat(machine, python, has_a_gpu):
    program = """
        import compat, whose
        compat.install("openpcdet")
        from fork.kitti_object_eval_python import rotate_iou
        print(hasattr(rotate_iou, "absent"))
        try:
            print(rotate_iou.rotate_nms_gpu([]))
        except RuntimeError as error:
            print(error)
        whose.whose()
    """
    machine(has_a_gpu, {"a.py": program})
    result = "None" if has_a_gpu else "Error at driver init"
    assert python("a.py").stdout.splitlines() == ["False", result, "ours"]


@pytest.mark.parametrize("has_a_gpu", [False, True])
def test_naming_the_library_is_refused_only_after_the_original_has_run(machine, python, has_a_gpu):
    machine(has_a_gpu)
    program = "import compat, whose; compat.install(); whose.whose(); compat.install('openpcdet')"
    done = python("-c", program, status=int(has_a_gpu))
    assert ("rotate_iou has already been imported" in done.stderr) == has_a_gpu


def test_a_users_port_comes_first(machine, python):
    machine(False, {"port.py": PORT, "test.py": "import whose; whose.whose()"})
    assert python(*RUN, "--extension", "rotate_iou=port.py", "test.py").stdout == "own\n"


def findings_of(command):
    findings = json.loads(command("scan", ".", "--json")[1])["findings"]
    return [(each["file"].rpartition("/")[2], each["kind"], each["name"]) for each in findings]


def test_scan_calls_it_served_and_migrate_leaves_it(project, command):
    user = "from .rotate_iou import rotate_iou_gpu_eval\nrotate_iou_gpu_eval(a, b)"
    project({KITTI: KERNELS, "fork/kitti_object_eval_python/eval.py": user})
    name = "kitti_object_eval_python.rotate_iou"
    assert findings_of(command) == [
        ("eval.py", "served", f"{name}.rotate_iou_gpu_eval"),
        ("rotate_iou.py", "served", name),
    ]
    assert command("scan", ".", "--check")[0] == 0
    assert command("migrate", ".")[1].splitlines() == [
        "Nothing to rewrite.",
        f"compat.install() or `compat run` is still needed, since it supplies {name}.",
    ]


@pytest.mark.parametrize(
    ("files", "blocker"),
    [
        ({"other/rotate_iou.py": KERNELS}, ("rotate_iou.py", "kernel", "kernel")),
        (
            {"a.py": "from fork.kitti_object_eval_python import rotate_iou as r\nr.rotate_nms_gpu"},
            ("a.py", "unserved", "kitti_object_eval_python.rotate_iou.rotate_nms_gpu"),
        ),
    ],
)
def test_other_kernels_still_block(project, command, files, blocker):
    project({KITTI: KERNELS} | files)
    assert blocker in findings_of(command)
    assert command("scan", ".", "--check")[0] == 1
