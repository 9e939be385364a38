"""The pools of points in 3D boxes, against plain loops."""

import math

import pytest
import torch

from compat.mmcv.ops.roiaware_pool3d import RoIAwarePool3d
from compat.mmcv.ops.roipoint_pool3d import RoIPointPool3d

from .helpers import assert_same_with_gradients, leaf


def scene():
    """Points, boxes, and for each box its points with their places in it, from 0 to 1."""
    points, boxes = leaf(70, 3), torch.randn(4, 7).double()
    boxes[:, 2], boxes[:, 3:6], boxes[1, 0] = -1, boxes[:, 3:6].abs() + 1.5, 50
    members = [{} for _ in boxes]
    for inside, (x, y, z, dx, dy, dz, yaw) in zip(members, boxes.tolist(), strict=True):
        for row, (px, py, pz) in enumerate(points.tolist()):
            turned = complex(px - x, py - y) / complex(math.cos(yaw), math.sin(yaw))
            place = turned.real / dx + 0.5, turned.imag / dy + 0.5, (pz - z) / dz
            if all(0 < share < 1 for share in place):
                inside[row] = place
    return points, boxes, members


@pytest.mark.verifies("roiaware_pool3d")
@pytest.mark.parametrize("limit", [3, 128])
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_roiaware_pooling_matches_a_loop(mode, limit, backend):
    (points, boxes, members), features, size, voxels = scene(), leaf(70, 2), (2, 1, 3), {}
    for box, inside in enumerate(members):
        for row, place in inside.items():
            cell = [int(share * cells) for share, cells in zip(place, size, strict=True)]
            voxels.setdefault((box, *cell), []).append(row)
    expected = torch.zeros(4, *size, 2).double()
    for voxel, rows in voxels.items():
        kept = features[rows[: limit - 1]]
        expected[voxel] = kept.amax(0) if mode == "max" else kept.mean(0)
    layer = RoIAwarePool3d(size, limit, mode)
    assert_same_with_gradients(layer(boxes, points, features), expected, features)
    assert layer(boxes[:0], points, features).shape == (0, *size, 2)


@pytest.mark.verifies("roipoint_pool3d")
@pytest.mark.parametrize("count", [2, 60])
def test_roipoint_pooling_matches_a_loop(count, backend):
    (points, boxes, members), features = scene(), leaf(70, 2)
    rows, expected = torch.cat([points, features], 1), torch.zeros(4, count, 5).double()
    for box, inside in enumerate(members):
        if inside:
            expected[box] = rows[(list(inside) * count)[:count]]
    pooled, empty = RoIPointPool3d(count)(points[None], features[None], boxes[None])
    assert empty[0].tolist() == [int(not inside) for inside in members]
    assert_same_with_gradients(pooled[0], expected, points, features)
