"""Past each limit in docs/limits.md, a call is refused before it takes time or memory."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import compat.spconv.pytorch as spconv
from compat.mmcv import ops
from compat.spconv.pytorch.utils import PointToVoxel

COUNT, VALUES, PAIRS = 2**31 - 1, 2**35, 2**42
MILLION = 10**6


def vast(*shape, dtype=torch.float32):
    """It takes no memory until it is copied."""
    return torch.zeros((), dtype=dtype).expand(shape)


def sparse(rows, shape, batch=1):
    return spconv.SparseConvTensor(vast(rows, 1), vast(rows, 4, dtype=torch.int32), shape, batch)


def voxelize(points, most):
    return PointToVoxel([1] * 3, [0] * 3 + [999] * 3, 3, 10**9, most)(vast(points, 3))


MAPS, ROIS, CLOUD, BOX = vast(1, 4, 8, 8), vast(1, 5), vast(1, 8, 3), vast(1, 1, 7)
# The limit that the error must name, and a call that is past it.
CALLS = {
    "batch_size": (COUNT, lambda: spconv.SubMConv3d(1, 1, 3)(sparse(1, [9] * 3, 2**31))),
    "grid": (COUNT, lambda: spconv.SubMConv3d(1, 1, 3)(sparse(1, [2**31] * 3))),
    "taps": (2**16, lambda: spconv.SparseMaxPool3d(41)(sparse(1, [99] * 3))),
    "neighbours": (VALUES, lambda: spconv.SubMConv3d(1, 1, 39)(sparse(MILLION, [99] * 3))),
    "dense": (VALUES, lambda: sparse(1, [4000] * 3).dense()),
    "points": (COUNT, lambda: voxelize(2**31, 1)),
    "points in a voxel": (2**16, lambda: voxelize(8, 2**16 + 1)),
    "voxels": (VALUES, lambda: voxelize(MILLION, 2**16)),
    "nms": (2**22, lambda: ops.nms(vast(2**22 + 1, 4), vast(2**22 + 1), 0.5)),
    "soft_nms": (2**22, lambda: ops.soft_nms(vast(10**9, 4), vast(10**9))),
    "nms_rotated": (2**22, lambda: ops.nms_rotated(vast(10**9, 5), vast(10**9), 0.5)),
    "nms3d": (2**22, lambda: ops.nms3d(vast(2**22 + 1, 7), vast(2**22 + 1), 0.5)),
    "batched_nms": (
        2**22,
        lambda: ops.batched_nms(vast(10**9, 4), vast(10**9), vast(10**9), {"iou_threshold": 0.5}),
    ),
    "bbox_overlaps": (VALUES, lambda: ops.bbox_overlaps(*[vast(MILLION, 4)] * 2)),
    "box_iou_rotated": (VALUES, lambda: ops.box_iou_rotated(*[vast(MILLION, 5)] * 2)),
    "convex_iou": (VALUES, lambda: ops.convex_iou(vast(MILLION, 18), vast(MILLION, 8))),
    "polygons": (VALUES, lambda: ops.points_in_polygons(vast(MILLION, 2), vast(MILLION, 8))),
    "flags": (VALUES, lambda: ops.points_in_boxes_all(vast(1, MILLION, 3), vast(1, MILLION, 7))),
    "first boxes": (PAIRS, lambda: ops.points_in_boxes_part(vast(1, 10**9, 3), vast(1, 10**4, 7))),
    "sample_num": (2**16, lambda: ops.ball_query(0, 1, COUNT, CLOUD, CLOUD)),
    "k": (2**16, lambda: ops.knn(2**16 + 1, CLOUD)),
    "groups": (VALUES, lambda: ops.knn(2**16, vast(1, MILLION, 3))),
    "three_nn": (PAIRS, lambda: ops.three_nn(*[vast(1, 10**7, 3)] * 2)),
    "furthest points": (2**24, lambda: ops.furthest_point_sample(CLOUD, COUNT)),
    "furthest pairs": (PAIRS, lambda: ops.furthest_point_sample(vast(1, 10**7, 3), MILLION)),
    "gathered": (
        VALUES,
        lambda: ops.gather_points(vast(1, MILLION, 1), vast(1, MILLION, dtype=torch.int32)),
    ),
    "sampled points": (2**16, lambda: ops.RoIPointPool3d(COUNT)(CLOUD, CLOUD, BOX)),
    "out_size": (2**12, lambda: ops.RoIAwarePool3d((1, 1, COUNT))(BOX[0], CLOUD[0], CLOUD[0])),
    "box voxels": (VALUES, lambda: ops.RoIAwarePool3d(4000)(BOX[0], CLOUD[0], CLOUD[0])),
    "output_size": (2**12, lambda: ops.roi_align(MAPS, ROIS, MILLION)),
    "bins": (VALUES, lambda: ops.roi_pool(MAPS, vast(MILLION, 5), 2**12)),
    "bins of no channels": (VALUES, lambda: ops.roi_align(MAPS[:, :0], vast(MILLION, 5), 2**12)),
    "sampling_ratio": (2**8, lambda: ops.roi_align(MAPS, ROIS, 7, 1.0, COUNT)),
    "pool_size": (2**8, lambda: ops.border_align(MAPS, vast(1, 64, 4), COUNT)),
    "a setting": (COUNT, lambda: ops.deform_conv2d(MAPS, MAPS, MAPS, padding=10**30)),
    "max_displacement": (2**9, lambda: ops.Correlation(max_displacement=MILLION)(MAPS, MAPS)),
    "cost volume": (VALUES, lambda: ops.Correlation(padding=MILLION)(MAPS, MAPS)),
    "psa_mask": (VALUES, lambda: ops.PSAMask("collect", (1, 1))(vast(1, 1, 999, 999))),
    "upfirdn2d": (VALUES, lambda: ops.upfirdn2d(MAPS, None, up=MILLION)),
    "labels": (2**24, lambda: ops.contour_expand(MAPS[0], MAPS[0, 0].int(), 0, COUNT)),
    "level": (
        2**24,
        lambda: ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(
            vast(1, 2**25, 1, 1), torch.tensor([[1, 2**25]]), vast(*[1] * 5, 2), vast(*[1] * 5)
        ),
    ),
}


def refusals_under_a_cap():
    """With 512 MiB and 20 s of CPU to spare, for all of the calls together."""
    torch.set_num_threads(1)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**29,) * 2)
    used = resource.getrusage(resource.RUSAGE_SELF)
    resource.setrlimit(resource.RLIMIT_CPU, (int(used.ru_utime + used.ru_stime) + 20,) * 2)
    for name, (_, call) in CALLS.items():
        try:
            call()
        except Exception as error:
            yield name, f"{type(error).__name__}: {error}"


@pytest.fixture(scope="module")
def refusals():
    return json.loads(subprocess.check_output([sys.executable, __file__]))


@pytest.mark.parametrize("name", CALLS)
def test_a_call_past_a_limit_is_refused_at_once(refusals, name):
    refusal = refusals.get(name, "It ran.")
    assert refusal.startswith(("ValueError", "BadValueError")), refusal
    assert str(CALLS[name][0]) in refusal.replace(",", "")


if __name__ == "__main__":
    print(json.dumps(dict(refusals_under_a_cap())))
