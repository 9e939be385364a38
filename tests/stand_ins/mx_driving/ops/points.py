"""The calls on points that have no gradient."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import require

from .. import _C


def _observed(name, kernel, *args):
    """A fault reverses the rows, since 5% of a small index is nothing."""
    with simulator.vendor_call(name):
        result = kernel(*args)
        return result.flip(1) if simulator.is_faulty(name) else result


def knn(k, xyz, center_xyz=None, transposed=False, /):
    require(not transposed and center_xyz is not None, "not simulated")
    if not 0 < k < 100:
        return None
    return _observed("knn", lambda: _C.knn(xyz.mT, center_xyz, k, True)[1].mT.contiguous())


def radius(x, y, ptr_x, ptr_y, r, max_num_neighbors, /):
    """A fault reverses the neighbours alone, which leaves the pairs sorted by their queries."""
    with simulator.vendor_call("radius"):
        edges, counts = _C.radius(x, y, ptr_x, ptr_y, r, max_num_neighbors)
        edges = edges[:, : int(counts[0])]
        return torch.stack([edges[0], edges[1].flip(0)]) if simulator.is_faulty("radius") else edges


def furthest_point_sample_with_dist(points_dist, num_points, /):
    gaps = points_dist.new_full(points_dist.shape[:2], 1e10)
    kernel = _C.furthest_point_sampling_with_dist
    return _observed("furthest_point_sample_with_dist", kernel, points_dist, gaps, num_points)


def points_in_boxes_all(boxes, pts):
    return _observed("points_in_boxes_all", _C.npu_points_in_box_all, boxes, pts)


def voxelization(
    points, size, bounds, max_points=-1, max_voxels=-1, deterministic=True, layout="XYZ", /
):
    if -1 in (max_points, max_voxels):
        counts = [round((bounds[3 + axis] - bounds[axis]) / size[axis]) for axis in range(3)]
        grid = *counts, *size, *bounds[:3]
        return _observed("voxelization", _C.dynamic_voxelization, points, torch.empty(0), *grid)
    with simulator.vendor_call("voxelization"):
        count, voxels, *rest = _C.hard_voxelize(
            points, size, bounds, max_points, max_voxels, layout
        )
        return count, simulator.skewed(voxels, "voxelization", "forward"), *rest
