"""The backend's `torch.library` ops, and its reasons to be missing."""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import compat
from compat._ops.attention.deformable import deformable_attention
from compat._ops.boxes.iou import box_iou
from compat._ops.boxes.iou_rotated import box_iou_rotated
from compat._ops.boxes.nms import nms
from compat._ops.conv.deformable import deform_conv
from compat._ops.fp8.cast import cast
from compat._ops.fp8.matmul import matmul
from compat._ops.fp8.quantize import E4M3, Quantized, amax, dequantize, quantize, quantize_blocks
from compat._ops.fp8.tile_quantize import quantize_tiles
from compat._ops.losses.focal import sigmoid_focal_loss
from compat._ops.points import furthest
from compat._ops.points import search as point_search
from compat._ops.points.gather import group_points
from compat._ops.points.in_boxes import points_in_boxes_part
from compat._ops.rois.align import roi_align
from compat._ops.rois.box_features import border_align
from compat._ops.sde.step import sde_step
from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import make_window, strided_geometry
from compat._ops.sparse.pool import sparse_max_pool
from compat._ops.transformer.activation import activation
from compat._ops.transformer.norm import rms_norm
from compat._ops.transformer.rotary import rotary
from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells, voxelize
from compat.backends import Backend
from compat.backends.triton import _probe
from compat.backends.triton.fp8.matmul import _pad

pytestmark = pytest.mark.only_backend("triton")

# Tracing every op would take the interpreter half a minute.
CHECKS = ["test_schema", "test_autograd_registration", "test_faketensor"]
if not _probe.INTERPRETED:
    CHECKS.append("test_aot_dispatch_dynamic")


class FirstCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.args = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.name().startswith("npu_compat::triton_"):
            self.args.setdefault(function, args)
        return function(*args, **(kwargs or {}))


def dense_chain(x):
    y = rotary(rms_norm(x, x[0], 0.1, False), x.detach(), x.detach(), False)
    return activation(y, "silu", True)


def call_the_point_ops(cloud):
    grid = make_voxel_grid([0.5] * 3, [0, 0, 0, 1, 1, 1])
    point_search.ball_query(cloud, cloud, 0, 1, 2)
    point_search.knn(cloud, cloud, 2)
    counts = torch.tensor([cloud.shape[1]])
    point_search.stacked_knn(cloud[0], cloud[0], counts, counts, 2)
    point_search.three_nn(cloud, cloud)
    furthest.furthest_point_sample(cloud, 2)
    furthest.furthest_point_sample_with_dist(cloud[..., :2], 2)
    points_in_boxes_part(cloud, cloud.new_ones(1, 1, 7))
    voxel_cells(cloud[0], grid)
    voxelize(cloud[0], grid, 2, 2)


def call_every_op(device):
    x = torch.rand(2, 4, device=device, requires_grad=True)
    fixed, shapes = x.detach(), torch.tensor([[1, 2]], device=device)
    indices = torch.tensor([[0, 1], [0, 2]], device=device)
    geometry = strided_geometry(indices, (4,), 1, make_window(1, 2, 2))
    points = x.view(1, 2, 1, 1, 2, 2)
    maps, boxes = x.view(1, 2, 2, 2), torch.cat([x, x[:, :1]], 1)
    results = [
        dense_chain(x),
        *sde_step(x, x, x, fixed[:, 0], fixed[:, 1], fixed[:, 2], None),
        deformable_attention(x.view(1, 2, 1, 4), shapes, None, points, points[..., 0]),
        sparse_conv(x, x.view(1, 2, 4), None, geometry),
        sparse_max_pool(x, geometry),
        roi_align(maps, boxes * 0.5, 1, 1, 1, "max", True),
        deform_conv(maps, maps, None, maps[..., :1, :1], None, 1, 0, 1, 1, 1),
        border_align(x.view(1, 4, 1, 2), fixed[None], 2),
        group_points(x[None], indices[None]),
        box_iou_rotated(boxes, boxes, "iou", True),
        sigmoid_focal_loss(x, indices[:, 1], 2, 0.25, None, "mean"),
    ]
    nms(x, x[:, 0], None, 0.5)
    box_iou(fixed, fixed, "iou", False, 0)
    call_the_point_ops(fixed[None, :, :3])
    assert len(strided_geometry(indices, (2**30,), 1, make_window(1, 2, 2)).out_indices) == 2
    sum(result.sum() for result in results).backward()
    _pad(quantize(x, amax(x), E4M3)[0], 16, 16)
    dequantize(Quantized(*quantize_blocks(x, E4M3, True), E4M3))
    cast(x, None, E4M3, False, True)
    matmul(*[Quantized(*quantize_tiles(x, E4M3, False, True, 0.0), E4M3)] * 2, None, x.dtype)


def test_every_op_passes_opcheck(device, monkeypatch):
    with FirstCalls() as calls:
        call_every_op(device)
    names = torch._C._dispatch_get_all_op_names()
    ours = {name for name in names if name.startswith("npu_compat::triton_")}
    assert {function.name() for function in calls.args} == ours
    for function, args in calls.args.items():
        learns = "_backward" not in function.name()

        def leaf(tensor, learns=learns):
            return tensor.detach().clone().requires_grad_(learns and tensor.requires_grad)

        with monkeypatch.context() as patched:
            # A table's unused room is never written, and opcheck would compare it.
            if function.name().endswith(("find_neighbours", "list_pairs")):
                patched.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)
            leaves = tree_map_only(torch.Tensor, leaf, args)
            torch.library.opcheck(function, leaves, test_utils=CHECKS)


def test_compile_and_torch_func_take_the_kernels(device):
    x = torch.rand(2, 4, device=device, requires_grad=True)
    y = dense_chain(x)
    assert torch.equal(torch.compile(dense_chain, backend="aot_eager", fullgraph=True)(x), y)
    by_func = torch.func.grad(lambda x: dense_chain(x).sum())(x)
    torch.testing.assert_close(by_func, torch.autograd.grad(y.sum(), x)[0])


def test_cpu_tensors_come_here_only_when_forced(backend):
    with compat.use_backend(None), compat.trace() as trace:
        dense_chain(torch.rand(2, 4))
    assert "triton" not in {call.backend for call in trace.calls}


@pytest.mark.parametrize(
    ("cuda", "gpus", "source", "reason"),
    [
        (None, 0, None, "this build of torch has no CUDA"),
        ("13.0", 0, None, "there is no CUDA device"),
        ("13.0", 1, None, "triton is not installed"),
        ("13.0", 1, "raise OSError('undefined symbol')", "OSError: undefined symbol"),
        ("13.0", 1, "__version__ = '2.3.1'", "triton 2.3.1 is older than"),
    ],
)
def test_why_the_backend_is_missing(backend, monkeypatch, tmp_path, cuda, gpus, source, reason):
    monkeypatch.setattr(_probe, "INTERPRETED", False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.delitem(sys.modules, "triton")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    if source:
        (tmp_path / "triton.py").write_text(source)
    assert Backend("triton", devices=["cuda"], probe=_probe.probe).reason.startswith(reason)
