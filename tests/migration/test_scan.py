import json
import os
import re

import pytest

from compat.migration._libraries import manifests

# Each line's comment is what must be found on it.
MODEL = """
import importlib
import numpy as np
import spconv.pytorch as sp  # served spconv.pytorch
import torch
import torch_npu  # device torch_npu
import transformer_engine.pytorch as te  # served transformer_engine.pytorch
import mmcv  # served mmcv
from mmcv.cnn import ConvModule
from mmcv.ops import nms as suppress  # served mmcv.ops.nms
from mmcv.ops.nms import batched_nms  # served mmcv.ops.nms.batched_nms
from mmcv.ops import made_up  # unserved mmcv.ops.made_up
from mmdet.models import ResNet  # dependency mmdet
from mx_driving import npu_later  # unserved mx_driving.npu_later
from natten import na2d  # cuda_package natten
from numba import cuda  # cuda_package numba.cuda
from numba import jit
from torch import cuda as gpu  # device torch.cuda
from . import fast_cuda  # extension net.fast_cuda
from .helpers import spconv

sp.SubMConv3d(1, 1, 3)  # served spconv.pytorch.SubMConv3d
sp.SparseConvTensor.from_dense(x)  # served spconv.pytorch.SparseConvTensor
sp.quantization.x  # unserved spconv.pytorch.quantization
torch.ops.spconv.indice_conv(x)  # unserved torch.ops.spconv.indice_conv
torch.ops.torch_cluster.knn(x)  # unserved torch.ops.torch_cluster.knn
torch.ops.torch_cluster.random_walk(x)
torch.ops.torch_scatter.scatter_max(x)
torch.ops.aten.add(x, x)
spconv.SparseConv2d  # served spconv.pytorch.SparseConv2d
mmcv.ops.roi_align(x)  # served mmcv.ops.roi_align
mmcv.imread("cuda.png")
te.FusedMLAQUpProjRopeQuant(1)  # unserved transformer_engine.pytorch.FusedMLAQUpProjRopeQuant
importlib.import_module("spconv.utils")  # served spconv.utils
loader.load_ext("_ext", ["roi_pool_forward"])  # unserved mmcv._ext.roi_pool_forward
dict(type="DCN")  # served mmcv.ops.DeformConv2dPack
dict(conv_type="SubMConv3d")  # served mmcv.ops.SubMConv3d
{"type": "SparseConvTranspose3d"}  # served mmcv.ops.SparseConvTranspose3d
x.cuda()  # device .cuda()
x.npu()  # device .npu()
x.is_cuda  # device .is_cuda
x.to("cuda:0")  # device "cuda:0"
x.to(f"cuda:{rank}")  # device "cuda:"
x.to("cuda:%d" % rank)  # device "cuda:%d"
gpu.synchronize()  # device torch.cuda.synchronize
torch.cuda.amp.autocast()  # device torch.cuda.amp.autocast
torch.distributed.init_process_group("nccl")  # device "nccl"
print("we need cuda")
x.double()  # float64 .double()
torch.zeros(1, dtype=torch.float64)  # float64 torch.float64
x.cpu().double(), torch.zeros(1, device="cpu", dtype=torch.double), np.float64, np.double()
raise SystemExit("scanning must not run this")
@gpu.amp.custom_fwd  # device torch.cuda.amp.custom_fwd
def decorated(): ...
"""
SETUP = "CUDAExtension('net.fast_cuda', sources)\nCppExtension('net.plain', ['a.cpp'])\n"


@pytest.fixture
def scan(command):
    return lambda path=".": json.loads(command("scan", path, "--json")[1])


def places(report):
    return {(f["file"], f["line"], f["kind"], f["name"]) for f in report["findings"]}


def test_each_kind_is_found_on_its_line_and_nothing_else_is(project, scan):
    bare = re.sub("  # .*", "", MODEL)
    project({"net/model.py": bare, "net/kernel.cu": "", "setup.py": SETUP})
    expected = {
        ("net/model.py", number, *marked.groups())
        for number, line in enumerate(MODEL.splitlines())
        if (marked := re.search(r"# (\w+) (.*)", line))
    }
    expected |= {("net/kernel.cu", 1, "extension", "kernel.cu")}
    expected |= {("setup.py", 1, "extension", "net.fast_cuda")}
    assert places(scan()) == expected


@pytest.mark.parametrize("line", [line for line in MODEL.splitlines()[20:] if " # " in line][:-1])
def test_a_line_is_found_in_a_file_of_its_own_too(project, scan, line):
    code, kind, name = re.match(r"(.*)# (\w+) (.*)", line).groups()
    wanted = [
        each for each in MODEL.splitlines()[:20] if re.search(r"\w+", code)[0] in each.split()
    ]
    project({"a.py": "\n".join([*wanted, code])})
    assert ("a.py", len(wanted) + 1, kind, name) in places(scan())


def test_a_served_name_has_its_ops_and_backends(project, scan):
    project({"a.py": "from spconv.pytorch import SparseMaxPool3d, SubMConv3d, SparseModule"})
    report = scan("a.py")
    pool, module, conv = report["findings"]
    assert report["format_version"] == 1
    assert list(pool["ops"]) == ["sparse_max_pool", "sparse_output_sites"]
    assert list(conv["ops"]) == ["sparse_conv"]
    assert {"ascend", "cpu", "reference"} <= {*conv["backends"]}
    assert (module["backends"], module["migrate"], module["blocker"]) == ([], True, False)


def test_a_package_is_one_finding_a_statement_and_one_with_cuda_source_is_an_extension(
    project, scan
):
    source = "from torch_sparse import (\n a,\n b)\nimport pointops2.knn\nimport triton"
    own = dict.fromkeys(["libs/pointops2/__init__.py", "libs/pointops2/src/k.cu", "triton.py"], "")
    project({"a.py": source} | own)
    assert {place for place in places(scan()) if place[0] == "a.py"} == {
        ("a.py", 1, "cuda_package", "torch_sparse"),
        ("a.py", 4, "extension", "pointops2"),
    }


def test_every_registry_key_is_found(project, scan):
    keys = [key for library in manifests().values() for key in library.registry_keys]
    project({f"{number}.py": f"dict(type={each.key!r})" for number, each in enumerate(keys)})
    assert places(scan()) == {(f"{n}.py", 1, "served", each.layer) for n, each in enumerate(keys)}


def test_a_name_that_an_extension_lacks_is_a_blocker(project, scan):
    source = """
        from . import iou3d_nms_cuda as ext, utils
        from .roiaware_pool3d_cuda import forward, made_up
        from ..pointnet2 import pointnet2_stack_cuda
        from . import bev_pool_ext
        ext.nms_gpu(boxes)
        ext.boxes_union_gpu(boxes)
        utils.iou3d_nms_cuda.footprints(boxes)
        pointnet2_stack_cuda.voxel_query_wrapper(points), bev_pool_ext.ported(), print(ext)
    """
    others = ["ops/bev_pool_ext.py", "ops/iou3d_nms/src/kernel.cu"]
    project({"ops/a.py": source} | dict.fromkeys(others, ""))
    findings = scan()["findings"]
    assert [(f["line"], f["name"], f["blocker"], *f["ops"]) for f in findings] == [
        (1, "iou3d_nms_cuda", False),
        (2, "roiaware_pool3d_cuda.forward", False, "roiaware_pool3d"),
        (2, "roiaware_pool3d_cuda.made_up", True),
        (3, "pointnet2_stack_cuda", False),
        (5, "iou3d_nms_cuda.nms_gpu", False, "nms_rotated"),
        (6, "iou3d_nms_cuda.boxes_union_gpu", True),
        (7, "iou3d_nms_cuda.footprints", True),
        (8, "pointnet2_stack_cuda.voxel_query_wrapper", False, "voxel_query"),
    ]


def test_a_served_extension_keeps_the_name_under_which_the_project_builds_it(project, scan):
    build = "make_cuda_ext(name='iou3d_nms_cuda', module='pcdet.ops', sources=['a.cu'])"
    project({"setup.py": build, "a.py": "from pcdet.ops import iou3d_nms_cuda"})
    name = "pcdet.ops.iou3d_nms_cuda"
    assert places(scan()) == {("a.py", 1, "served", name), ("setup.py", 1, "served", name)}


@pytest.mark.parametrize(
    ("source", "blocks"),
    [
        ("import spconv\nx.cuda().double()", False),
        ("import apex", True),
        ("try:\n    import apex\nexcept ImportError:\n    apex = None", False),
        ("try:\n    import apex\nexcept ImportError:\n    raise RuntimeError", True),
        ("try:\n    pass\nexcept ImportError:\n    import apex", True),
        ("if is_apex_available():\n    import apex", False),
        ("from spconv.pytorch.ops import fused_indice_conv", True),
    ],
)
def test_check_fails_on_a_blocker_alone(project, command, source, blocks):
    project({"a.py": source})
    assert (command("scan", ".", "--check")[0], command("scan", ".")[0]) == (blocks, 0)


def test_files_as_people_save_them_and_files_that_cannot_be_read(project, scan):
    root = project(
        {
            "bom.py": b"\xef\xbb\xbf\r\nx.cuda()\r\n",
            "latin.py": b"# coding: latin-1\nx.cuda('\xe9')\n",
            "mac.py": b"if x:\r\tx.cuda()\r",
            "feed.py": b"\x0c\nx.cuda()",
            "old.py": b"\nprint 'x'",
            "zero.py": b"\0",
            "wrong.py": b"'\xff'",
            "deep.py": b"x" + b".y()" * 100_000,
            "large.py": b"#" * (2 * 2**20 + 1),
        }
    )
    os.mkfifo(root / "pipe.py")
    found = {f["file"]: f for f in scan()["findings"]}
    read = {name: (f["line"], f["source"]) for name, f in found.items() if f["kind"] == "device"}
    plain = dict.fromkeys(["bom.py", "mac.py", "feed.py"], (2, "x.cuda()"))
    assert read == plain | {"latin.py": (2, "x.cuda('\xe9')")}
    assert len(found) == 10
    assert (found["old.py"]["line"], found["old.py"]["kind"]) == (2, "skipped")
    assert "2 MiB" in found["large.py"]["detail"]


def test_environments_ignored_folders_and_circles_are_not_entered(project, scan):
    folders = ["src", "src/out", "src/keep", "env", "conda", ".tox", "build", "other/site-packages"]
    root = project(
        {f"top/{folder}/a.py": "x.cuda()" for folder in folders}
        | {"top/env/pyvenv.cfg": "", "top/conda/conda-meta/history": "", "far/a.py": "x.cuda()"}
        | {".git/HEAD": "", ".gitignore": "build/\r\nkeep\r\n", "top/src/.gitignore": "out\n!keep"}
    )
    (root / "top/src/loop").symlink_to(root / "top")
    (root / "top/self.py").symlink_to("self.py")
    (root / "top/away").symlink_to(root / "far")
    report = scan("top")
    assert [f["file"] for f in report["findings"]] == ["away/a.py", "src/a.py", "src/keep/a.py"]
    passed_over = ["build", "conda", "env", "other/site-packages", "self.py", "src/out"]
    assert sorted(report["passed_over"]) == passed_over


def test_names_and_lines_are_printed_as_text(project, command):
    project({"[bold]\x1b[31m\udcff.py": "import spconv\nx.cuda()  # [/red] \x1b[2J :smile:"})
    lines = command("scan", ".", "--details")[1].splitlines()
    assert all(line.isprintable() for line in lines)
    assert r"  [bold]\x1b[31m\udcff.py:2: .cuda()  | x.cuda()  # [/red] \x1b[2J :smile:" in lines


@pytest.mark.parametrize("name", ["scan", "migrate"])
def test_a_missing_path_is_one_line(project, command, name):
    assert command(name, "absent") == (1, "", f"compat {name}: absent: no such file or folder\n")


@pytest.mark.parametrize(
    ("file", "clashes"),
    [("compat.py", True), ("src/compat/__init__.py", True), ("net/compat.py", False)],
)
def test_a_top_level_module_named_compat(project, command, file, clashes):
    root = project({file: "", "net/__init__.py": "import spconv"})
    status, output, _ = command("scan", ".", "--check")
    assert (status, "Rename it" in output) == (clashes, clashes)
    status, _, errors = command("migrate", ".", "--write")
    assert (status, "Rename it" in errors) == (clashes, clashes)
    assert ("compat" in (root / "net/__init__.py").read_text()) != clashes
