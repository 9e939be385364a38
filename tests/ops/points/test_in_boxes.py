"""Points in 3D boxes, against shapely."""

import pytest
import torch

from compat.backends._shared.points import pairs as _point_pairs
from compat.mmcv.ops.points_in_boxes import (
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)


@pytest.mark.verifies("points_in_boxes_all", "points_in_boxes_part")
@pytest.mark.oracle("shapely")
def test_flags_and_first_boxes_match_shapely(backend, monkeypatch):
    import shapely
    from shapely import affinity

    monkeypatch.setattr(_point_pairs, "_PAIRS_ON_A_CPU", 100)
    points, boxes = torch.randn(2, 60, 3), torch.randn(2, 4, 7)
    boxes[..., 3:6] = boxes[..., 3:6].abs() + 1.5
    expected = torch.zeros(2, 60, 4, dtype=torch.int32)
    for sample, cloud in enumerate(points.double().numpy()):
        for box, (x, y, z, dx, dy, dz, yaw) in enumerate(boxes[sample].tolist()):
            upright = shapely.box(x - dx / 2, y - dy / 2, x + dx / 2, y + dy / 2)
            base = affinity.rotate(upright, yaw, use_radians=True)
            level = (z <= cloud[:, 2]) & (cloud[:, 2] <= z + dz)
            expected[sample, :, box] = torch.tensor(shapely.contains_xy(base, cloud[:, :2]) & level)
    assert expected.sum(2).max() > 1
    torch.testing.assert_close(points_in_boxes_all(points, boxes), expected)
    torch.testing.assert_close(points_in_boxes_cpu(points, boxes), expected)
    first = torch.where(expected.sum(2) > 0, expected.argmax(2), -1).int()
    torch.testing.assert_close(points_in_boxes_part(points, boxes), first)


def test_top_and_bottom_are_inside_and_sides_and_nan_are_not(backend):
    points = torch.tensor([[[0, 0, 1], [0, 0, 3], [1, 0, 2], [0, -2, 2], [0, 0, torch.nan]]])
    box = torch.tensor([[[0.0, 0, 1, 2, 4, 2, 0]]])
    assert points_in_boxes_part(points, box).tolist() == [[0, 0, -1, -1, -1]]
    assert points_in_boxes_part(points, box[:, :0]).tolist() == [[-1] * 5]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="boxes"):
        points_in_boxes_all(torch.zeros(2, 1, 3), torch.zeros(1, 1, 7))
    with pytest.raises(TypeError, match="points"):
        points_in_boxes_part(torch.zeros(1, 1, 3).int(), torch.zeros(1, 1, 7))
