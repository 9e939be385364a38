"""Where mmcv or spconv fails an `assert`, `except AssertionError` catches our error too.

Each call is an expression, which the original's own Python evaluates as well.
"""

import json
import subprocess
import sys

import pytest

PRELUDE = """
import torch
from torch import ones
def ints(*shape): return torch.zeros(shape, dtype=torch.int32)
def longs(*shape): return torch.zeros(shape, dtype=torch.int64)
maps, cloud = ones(1, 4, 6, 6), ones(1, 5, 3)
def old(rows=1): return ops.SparseConvTensor(ones(rows, 2), ints(rows, 3), [4, 4], 1)
def new(rows=1, width=2, shape=(4, 4), batch=1):
    sites = ints(rows, 3)
    sites[:, 1] = torch.arange(rows)
    return spconv.SparseConvTensor(ones(rows, width), sites, list(shape), batch)
def keyed(layer): return layer(2, 2, 3, indice_key="key")
"""
MMCV = """
ball_query(2, 1, 3, cloud, cloud)
bbox_overlaps(ones(2, 4), ones(2, 4), "giou")
bbox_overlaps(ones(2, 5), ones(2, 4))
bbox_overlaps(ones(2, 4), ones(2, 4), offset=2)
bbox_overlaps(ones(2, 4), ones(3, 4), aligned=True)
bezier_align(maps, ones(1, 5), 2)
bias_act(None)
bias_act(maps, clamp=-1)
bias_act(maps, ones(4, 1))
bias_act(maps, ones(4), dim=4)
bias_act(maps, ones(3))
border_align(maps, ones(36, 4), 2)
border_align(maps, ones(1, 36, 5), 2)
border_align(ones(1, 3, 6, 6), ones(1, 36, 4), 2)
box_iou_quadri(ones(1, 8), ones(1, 8), "giou")
box_iou_rotated(ones(1, 5), ones(1, 5), "giou")
carafe(maps, ones(1, 9, 6, 6), 3, 1, 0)
carafe(maps, ones(1, 8, 12, 12), 3, 1, 2)
carafe(maps, ones(1, 9, 12, 11), 3, 1, 2)
carafe(maps, ones(1, 27, 12, 12), 3, 3, 2)
carafe_naive(maps, ones(1, 4, 12, 12), 2, 1, 2)
CARAFE(3.0, 1, 2)
contour_expand([[0]], ints(1, 1), 1, 1)
contour_expand(ones(1, 2, 2).byte(), ints(2, 2), 1.0, 1)
CornerPool("corner")
DeformConv2d(2, 2, 3, bias=True)
DeformConv2d(3, 2, 3, groups=2)
DeformConv2d(2, 3, 3, groups=2)
deform_conv2d(maps, ones(1, 18, 4, 4), ones(2, 4, 3, 3), 1, 0, 1, 1, 1, True, 32)
deform_roi_pool(maps, ones(1, 4), None, 2)
DeformRoIPoolPack(2, 3)(maps, ints(1, 5).float())
filtered_lrelu(ones(4, 6, 6))
filtered_lrelu(maps, up=0)
filtered_lrelu(maps, gain=0)
filtered_lrelu(maps, slope=-1)
filtered_lrelu(maps, clamp=-1)
sigmoid_focal_loss(ones(2, 3), ones(2))
sigmoid_focal_loss(ones(2), longs(2))
sigmoid_focal_loss(ones(2, 3), longs(3))
sigmoid_focal_loss(ones(2, 3), longs(2), 2.0, 0.25, ones(2))
sigmoid_focal_loss(ones(2, 3), longs(2), 2.0, 0.25, None, "max")
softmax_focal_loss(ones(2, 3), longs(2, 1))
softmax_focal_loss(ones(2, 3), longs(2), 2.0, 0.25, None, "max")
fused_bias_leakyrelu(maps, ones(3))
QueryAndGroup(1.0, 2, return_unique_cnt=True)
QueryAndGroup(None, 2, normalize_xyz=True)
QueryAndGroup(1.0, 2, use_xyz=False)(cloud, cloud)
grouping_operation(ones(2, 2), ints(1, 1), ones(1), ints(1))
boxes_iou3d(ones(1, 7), ones(1, 5))
nms3d(ones(1, 5), ones(1), 0.5)
nms3d_normal(ones(1, 5), ones(1), 0.5)
nms_bev(ones(1, 7), ones(1), 0.5)
nms_normal_bev(ones(1, 7), ones(1), 0.5)
knn(0, cloud)
masked_conv2d(maps, ones(6, 6), ones(2, 4, 3, 3), ones(2), 1)
masked_conv2d(maps, ones(1, 5, 5), ones(2, 4, 3, 3), ones(2), 1)
merge_cells.SumCell(4, 4, upsample_mode="cubic")
merge_cells.SumCell(4, 4)(maps, ones(1, 3, 6, 6))
merge_cells.SumCell(4, 4)(maps, maps, (1, 2, 3))
MultiScaleDeformableAttention(8, 1, 1)(ones(5, 1, 8), spatial_shapes=longs(1, 2) + 2, **anchors)
nms([[0, 0, 1, 1]], ones(1), 0.5)
nms(ones(1, 5), ones(1), 0.5)
nms(ones(1, 4), ones(2), 0.5)
nms(ones(1, 4), ones(1), 0.5, 2)
soft_nms(ones(1, 4), [1.0])
soft_nms(ones(1, 4), ones(1), method="cubic")
soft_nms(ones(1, 4), ones(1), offset=2)
nms_match(ones(2, 3), 0.5)
pixel_group([0], *[ints(2, 2)] * 4, 1, 0.5)
rel_roi_point_to_rel_img_point(ones(2, 5), ones(1, 3, 2), maps)
rel_roi_point_to_rel_img_point(ones(1, 1, 5), ones(1, 3, 2), maps)
rel_roi_point_to_rel_img_point(ones(1, 5), ones(1, 3, 3), maps)
rel_roi_point_to_rel_img_point(ones(1, 5), ones(1, 3, 2), (1, 2, 3))
points_in_boxes_part(cloud, ones(2, 1, 7))
points_in_boxes_cpu(cloud, ones(1, 1, 5))
points_in_boxes_all(ones(1, 5, 2), ones(1, 1, 7))
points_in_polygons(ones(1, 3), ones(1, 8))
points_in_polygons(ones(1, 2), ones(1, 6))
PointsSampler([1, 2])
PointsSampler([1], ["D-FPS"], [9])(cloud, None)
PointsSampler([1], ["F-FPS"])(cloud, None)
PSAMask("both")
PSAMask("collect", (3, 3))(maps)
riroi_align_rotated(maps, ones(1, 6), (1, 2, 3), 1.0)
roi_align(maps, ones(1, 5), 2, 1.0, 0, "min")
roi_align(maps, ones(1, 4), 2)
roi_pool(maps, ones(1, 4), 2)
RoIAwarePool3d(2, mode="min")
RoIAwarePool3d((2, 2))(ones(1, 7), cloud[0], cloud[0])
RoIPointPool3d()(cloud[0], cloud, ones(1, 1, 7))
rotated_feature_align(maps, ones(1, 6, 6, 5), points=3)
SparseConv2d(2, 2, 3, groups=2)
SparseConv2d(2, 2, 3, stride=2, dilation=2)
SparseConv2d(2, 2, 3)(maps)
keyed(ops.SparseInverseConv2d)(old())
SparseMaxPool2d(2)(maps)
SparseSequential(ops.SubMConv2d(2, 2, 3))(maps)
SyncBatchNorm(2, stats_mode="mean")
upfirdn2d(ones(4, 6, 6), ones(2))
upfirdn2d(maps, ones(2), up=0)
upfirdn2d(maps, ones(2), up=1.5)
upfirdn2d(maps, ones(2), padding=[1.5, 1])
upfirdn2d(maps, ones(2, 2, 2))
upfirdn2d(maps, ones(9, 9))
"""
SPCONV = """
SubMConv2d(2, 2, 3, groups=2)
SparseConv2d(2, 2, 1, padding=1)
SubMConv2d(2, 2, (3, 3, 3))
SubMConv2d(3, 2, 3)(new())
keyed(spconv.SparseInverseConv2d)(new())
keyed(spconv.SparseInverseConv2d)(keyed(spconv.SubMConv2d)(new()))
keyed(spconv.SparseConv2d)(keyed(spconv.SubMConv2d)(new()))
keyed(spconv.SubMConv2d)(keyed(spconv.SparseConv2d)(new()))
SparseConvTensor(ones(1), ints(1, 3), [4, 4], 1).dense()
SparseConvTensor(ones(1, 2), ints(1, 4), [4, 4], 1).dense()
SparseConvTensor(ones(1, 2), ones(1, 3), [4, 4], 1).dense()
SparseConvTensor(ones(1, 2), ints(1, 3), [4, 4], -1).dense()
functional.sparse_add(new(), new(shape=(5, 5)))
functional.sparse_add(new(), new(batch=2))
functional.sparse_add_hash_based(new(), new(width=3))
SparseGlobalMaxPool()(maps)
JoinTable()([new(), new(shape=(5, 5))])
JoinTable()([new(), new(rows=2)])
AddTable()([new(), new(width=3)])
AddTable()([new(), new(batch=2)])
"""
CALLS = [
    call if call.startswith("keyed") else f"{library}.{call}"
    for library, calls in (("ops", MMCV), ("spconv", SPCONV))
    for call in calls.strip().splitlines()
]
PRELUDE += 'anchors = {"reference_points": ones(1, 5, 1, 2), "level_start_index": longs(1)}\n'
# mmcv's Python asserts before it needs a kernel, so kernels that do nothing will do.
ORIGINALS = """
import json, sys
from unittest.mock import MagicMock
import mmcv.utils.ext_loader
mmcv.utils.ext_loader.load_ext = lambda *names: MagicMock()
import mmcv.ops as ops, mmcv.ops.merge_cells
import spconv.pytorch as spconv
import torch.distributed
torch.distributed.get_world_size = lambda group: 1
exec(sys.argv[1])
for call in json.load(sys.stdin):
    try:
        eval(call)
        print(call, "raises nothing")
    except AssertionError:
        pass
    except Exception as error:
        print(call, "raises", repr(error))
"""


@pytest.mark.oracle("mmcv")
@pytest.mark.oracle("spconv")
def test_the_originals_fail_an_assert_on_each_call():
    command = [sys.executable, "-c", ORIGINALS, PRELUDE]
    done = subprocess.run(command, input=json.dumps(CALLS), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.oracle("mmcv")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("call", CALLS)
def test_our_error_is_an_assertion_error_too(call):
    names = {}
    exec("import compat.mmcv.ops as ops, compat.mmcv.ops.merge_cells", names)
    exec(f"import compat.spconv.pytorch as spconv\n{PRELUDE}", names)
    with pytest.raises((ValueError, TypeError, RuntimeError)) as raised:
        eval(call, names)
    assert isinstance(raised.value, AssertionError), raised.traceback[-1]
