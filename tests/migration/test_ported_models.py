"""A model ported to Ascend gets our mx_driving off an NPU, and keeps the real one on it."""

import pytest

RUN = ("-m", "compat", "run")
PORTED = """
    import torch
    import torch_npu
    from torch_npu.contrib import transfer_to_npu
    from mx_driving.fused import npu_add_relu
    from mx_driving.patcher import Patch, PatcherBuilder, batch_matmul
    from mmcv.runner.optimizer.builder import OPTIMIZERS

    def fuse(module, options):
        module.add = npu_add_relu

    builder = PatcherBuilder().add_module_patch("torch", Patch(batch_matmul))
    with builder.add_module_patch("__main__", Patch(fuse)).build():
        x = torch.tensor([1.0, -2]).npu()
        print(add(x, x).tolist(), OPTIMIZERS.module_dict["NpuFusedAdamW"].__name__)
"""
REGISTRY = """
    class OPTIMIZERS:
        module_dict = {}

        @classmethod
        def register_module(cls, module):
            cls.module_dict[module.__name__] = module
"""


def test_an_installed_original_gives_way_only_on_another_device(project, python):
    root = project(
        {
            "site-packages/mx_driving/__init__.py": "print('the real one')",
            "site-packages/sitecustomize.py": "",
            "site-packages/mmcv/__init__.py": "",
            "site-packages/mmcv/runner/optimizer/builder.py": REGISTRY,
            "ported.py": PORTED,
        }
    )
    assert (
        python(*RUN, "-c", "import mx_driving", path=root / "site-packages").stdout
        == "the real one\n"
    )
    done = python(*RUN, "--device", "cpu", "ported.py", path=root / "site-packages")
    assert done.stdout == "[2.0, 0.0] NpuFusedAdamW\n"


@pytest.mark.parametrize(
    ("code", "loses"),
    [
        ("from mx_driving import SparseConvTensor, scatter_max", None),
        ("import mx_driving\nmx_driving.ops.knn.knn(1, x), mx_driving.__file__", None),
        ("from mx_driving import knn, npu_gaussian", "npu_gaussian"),
        ("import mx_driving.fused\nmx_driving.fused.npu_add_relu(x, x)", "fused.npu_add_relu"),
        ("from mx_driving import *\nborder_align(0, 0, 1)", "border_align"),
        ("from mx_driving.patcher import default_patcher", "patcher.default_patcher"),
    ],
)
def test_migrate_moves_nothing_if_an_npu_would_lose_by_it(project, command, code, loses):
    root = project({"layers.py": "from mx_driving import SubMConv3d", "model.py": code})
    output = "".join(command("migrate", ".", "--write")[1:])
    assert {"compat" in file.read_text() for file in root.glob("*.py")} == {loses is None}
    assert (f"would lose what the original mx_driving.{loses} does" in output) == bool(loses)


def test_scan_tells_what_is_served_from_what_is_left_out(project, command):
    project({"model.py": "from mx_driving.point import Voxelization\nimport mx_driving.patcher"})
    assert command("scan", ".", "--check")[0] == 0
    project({"data.py": "import mx_driving.tools\nimport mx_driving._C"})
    status, output, _ = command("scan", ".", "--check", "--details")
    assert (status, "mx_driving.tools" in output, "mx_driving._C" in output) == (1, True, True)
