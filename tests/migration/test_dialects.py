"""One extension's name means different things in different forks, and their source says which."""

import json

import pytest

from compat.migration._libraries import extension_called
from compat.migration._source.dialects import facade_beside

OURS = "compat._extensions.mmdet3d"


def voxel_kernel(order, outside="coors_offset[0] = -1;", when_full="continue"):
    writes = "\n".join(f"coors_offset[{i}]=c_{axis};  // {axis}" for i, axis in enumerate(order))
    ending = f"if (count >= max_voxels) {when_full};"
    return f"if (c_z >= grid_z) {{\n{outside} }} else {{ {writes} }}\n{ending}"


def turning(sign):
    turn = f"new_x =\n(p.x - center.x) * angle_cos {sign} (p.y - center.y) * angle_sin;"
    return f"float a_y2 = box_a[3],\r\n\ta_angle = box_a[4]; {turn}"


@pytest.mark.parametrize(
    ("module", "source", "facade"),
    [
        ("voxel.voxel_layer", voxel_kernel("zyx"), "voxel_layer"),
        ("voxel.voxel_layer", voxel_kernel("xyz"), "voxel_layer_xyz"),
        ("voxel.voxel_layer", f"/* {voxel_kernel('xyz')} */{voxel_kernel('zyx')}", "voxel_layer"),
        ("voxel.voxel_layer", voxel_kernel("xyz") + voxel_kernel("zyx"), None),
        ("voxel.voxel_layer", voxel_kernel("zxy"), None),
        ("voxel.voxel_layer", voxel_kernel("zyx", outside="c_z = grid_z - 1;"), None),
        ("voxel.voxel_layer", voxel_kernel("zyx", when_full="break"), None),
        ("iou3d.iou3d_cuda", turning("+"), "iou3d_cuda"),
        ("iou3d.iou3d_cuda", turning("-"), "iou3d_cuda_1_0"),
        ("iou3d.iou3d_cuda", turning("-").replace("[4]", "[6]"), None),
        (
            "roiaware_pool3d.roiaware_pool3d_ext",
            "rot_angle = rz + M_PI/2; w = box3d[3], l = box3d[4]; cz += h/2.0;",
            "roiaware_pool3d_ext",
        ),
        (
            "roiaware_pool3d.roiaware_pool3d_ext",
            "cosa = cos(-rz); x_size = box3d[3], y_size = box3d[4]; cz += z_size/2.0;",
            "roiaware_pool3d_ext_1_0",
        ),
        ("knn.knn_ext", "", "knn_ext"),
    ],
)
def test_the_source_chooses(project, module, source, facade):
    root = project({"src/kernel.cu": source.encode()})
    found = facade_beside(extension_called(module).extension, [root])
    assert found == (facade and f"{OURS}.{facade}")


def fork(name, source):
    return {
        f"{name}/__init__.py": "",
        f"{name}/voxel/__init__.py": "from .voxel_layer import dynamic_voxelize",
        f"{name}/voxel/src/voxelization_cuda.cu": source,
    }


PROGRAM = """
import importlib, sys, torch
for name in sys.argv[1:]:
    voxel, cell = importlib.import_module(f"{name}.voxel"), torch.zeros(1, 3, dtype=torch.int32)
    try:
        voxel.dynamic_voxelize(torch.tensor([[0.0, 1, 2]]), cell, [1] * 3, [0] * 3 + [3] * 3, 3)
        print(*cell[0].tolist())
    except NotImplementedError as error:
        print(error)

import compat
from plain.spconv import sparse_conv_ext as ext
sites, rows = torch.zeros(1, 4, dtype=torch.int32).cuda(), torch.ones(1, 2).cuda()
_, pairs, counts = ext.get_indice_pairs_3d(sites, 1, *[[1] * 3] * 7, 1, 0)
with compat.trace() as trace:
    ext.indice_conv_fp32(rows, torch.ones(1, 1, 1, 2, 2), pairs.to(rows.device), counts, 1, 0, 1)
print(*[call.op for call in trace.calls])
"""


def test_forks_in_one_process_each_get_their_own_and_an_unknown_one_is_told(project, python):
    orders = {"plain": "zyx", "fusion": "xyz", "odd": "yxz", "told": "yxz"}
    for name, order in orders.items():
        project(fork(name, voxel_kernel(order)))
    choice = f"--extension=told.voxel.voxel_layer={OURS}.voxel_layer_xyz"
    project({"plain/spconv/__init__.py": ""})
    done = python("-m", "compat", "run", "--device=cpu", choice, "-c", PROGRAM, *orders)
    plain, fusion, odd, told, ops = done.stdout.splitlines()
    assert ops == "sparse_conv"  # A layer's move of its pairs must not lead to plain torch.
    assert (plain, fusion, told) == ("2 1 0", "0 1 2", "0 1 2")
    assert f"--extension voxel_layer={OURS}.voxel_layer_xyz if its cells are x, y, z" in odd


BUILD = """
from torch.utils.cpp_extension import CUDAExtension
CUDAExtension("fusion.voxel.voxel_layer", ["fusion/voxel/src/voxelization_cuda.cu"])
"""


@pytest.mark.parametrize(
    ("order", "blockers"), [("xyz", []), ("yxz", ["fusion.voxel.voxel_layer"])]
)
def test_scan_blocks_only_an_unknown_fork(project, command, order, blockers):
    user = "from fusion.voxel.voxel_layer import hard_voxelize\nhard_voxelize()"
    root = project(fork("fusion", voxel_kernel(order)) | {"setup.py": BUILD, "train.py": user})
    causes = json.loads(command("scan", ".", "--json")[1])["causes"]
    assert [each["name"] for each in causes if each["blockers"]] == blockers
    assert all("--extension voxel_layer=" in each["next_step"] for each in causes)
    command("migrate", ".", "--write")
    assert (root / "train.py").read_text() == user
