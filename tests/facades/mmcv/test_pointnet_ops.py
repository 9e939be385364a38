"""mmcv's samplers and groupers of points, and its point ops on empty and bad input."""

import pytest
import torch

from compat.backends._shared.points import pairs as _point_pairs
from compat.mmcv.ops.assign_score_withk import assign_score_withk
from compat.mmcv.ops.ball_query import ball_query
from compat.mmcv.ops.chamfer_distance import chamfer_distance
from compat.mmcv.ops.furthest_point_sample import (
    furthest_point_sample,
    furthest_point_sample_with_dist,
)
from compat.mmcv.ops.gather_points import gather_points
from compat.mmcv.ops.group_points import GroupAll, QueryAndGroup, grouping_operation
from compat.mmcv.ops.knn import knn
from compat.mmcv.ops.points_sampler import PointsSampler
from compat.mmcv.ops.roiaware_pool3d import RoIAwarePool3d
from compat.mmcv.ops.roipoint_pool3d import RoIPointPool3d
from compat.mmcv.ops.three_interpolate import three_interpolate
from compat.mmcv.ops.three_nn import three_nn

from ...ops.points.helpers import on_a_line


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(_point_pairs, "_PAIRS_ON_A_CPU", 150)


def test_samplers_take_their_own_ranges(backend):
    points, features = on_a_line(0, 1, 3, 0, 1, 3), torch.tensor([[[0.0, 9, 0, 0, 9, 0]]])
    assert PointsSampler([2, 2], ["F-FPS", "D-FPS"], [3, -1])(points, features).tolist() == [
        [0, 1, 3, 5]
    ]
    assert PointsSampler([2], ["FS"])(points, features).tolist() == [[0, 1, 0, 2]]


def test_groups_hold_unrounded_offsets_then_features(backend):
    points, features = on_a_line(0, 1001, 1004), torch.tensor([[[5.0, 6, 7]]]).half()
    with torch.autocast("cpu"):
        grouped = QueryAndGroup(4, 3, normalize_xyz=True)(points, on_a_line(1002), features)
        whole = GroupAll()(points, None, features)
    assert grouped[0, ::3, 0].tolist() == [[-0.25, 0.5, -0.25], [6, 7, 6]]
    assert whole[0, ::3, 0].tolist() == [[0, 1001, 1004], [5, 6, 7]]
    nearest = QueryAndGroup(None, 2, use_xyz=False)(points, on_a_line(1003), features)
    assert nearest.tolist() == [[[[7, 6]]]]


def test_uniform_sampling_pads_with_any_of_the_balls_points(backend):
    layer = QueryAndGroup(
        2, 40, uniform_sample=True, return_unique_cnt=True, return_grouped_idx=True
    )
    _, counts, indices = layer(on_a_line(9, 0, 1), on_a_line(0, 9))
    assert (counts.tolist(), indices[0, 0, :2].tolist()) == ([[2, 1]], [1, 2])
    assert [set(row[2:]) for row in indices[0].tolist()] == [{1, 2}, {0}]


@pytest.mark.parametrize(("batch", "points", "centres"), [(0, 4, 2), (2, 0, 2), (2, 4, 0)])
def test_empty_inputs_give_results_of_the_right_shape(batch, points, centres, backend):
    xyz, middles = torch.zeros(batch, points, 3), torch.zeros(batch, centres, 3)
    assert ball_query(0, 1, 5, xyz, middles).shape == (batch, centres, 5)
    assert knn(5, xyz, middles).shape == (batch, 5, centres)
    assert three_nn(middles, xyz)[0].shape == (batch, centres, 3)
    assert chamfer_distance(xyz[..., :2], middles[..., :2])[1].shape == (batch, centres)
    pooled, _ = RoIPointPool3d(5)(xyz, xyz, torch.ones(batch, centres, 7))
    assert pooled.shape == (batch, centres, 5, 6)


XYZ, INDICES = torch.zeros(1, 3, 3), torch.tensor([[[0, 1, 3]]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ball_query(1, 1, 2, XYZ, XYZ), "min_radius"),
        (lambda: ball_query(0, 1, 2, XYZ, XYZ[0]), "center_xyz"),
        (lambda: ball_query(0, 1, 2, XYZ[0], XYZ[0], *INDICES[0, [0, 0]]), "xyz_batch_cnt"),
        (lambda: knn(0, XYZ), "k must"),
        (lambda: three_nn(XYZ, XYZ.int()), "source"),
        (lambda: chamfer_distance(XYZ, XYZ), "xyz1"),
        (lambda: furthest_point_sample(XYZ[:, :0], 1), "points_xyz has no points"),
        (lambda: furthest_point_sample_with_dist(XYZ[:, :2], 1), "points_dist"),
        (lambda: PointsSampler([1], ["F-FPS"])(XYZ, None), "features"),
        (lambda: grouping_operation(XYZ, INDICES), "indices holds 3"),
        (lambda: gather_points(XYZ, -INDICES[0]), "indices holds -3"),
        (lambda: three_interpolate(XYZ, INDICES % 3, XYZ), "weight"),
        (
            lambda: assign_score_withk(
                XYZ[None, :, :, :1], XYZ[:, :, None], XYZ[:, :, None], INDICES.flip(2)
            ),
            "knn_idx",
        ),
        (lambda: RoIAwarePool3d(0)(torch.ones(1, 7), XYZ[0], XYZ[0]), "out_size"),
        (lambda: RoIPointPool3d()(XYZ, XYZ, XYZ), "boxes3d"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
