"""Searches in stacked clouds and pooling in boxes, exported from one sample and run on others."""

import pytest
import torch

from compat import mx_driving, pointops, torch_cluster
from compat._extensions.mmdet3d import knn_ext
from compat._extensions.openpcdet import iou3d_nms_cuda, pointnet2_batch_cuda
from compat._extensions.openpcdet import pointnet2_stack_cuda as stacked
from compat.mmcv import ops

from .exporting import BOTH_IF_ASKED, assert_exports, exported

CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def stacks(sizes, centre_sizes):
    """The points lie on a lattice, so that many distances tie."""
    counts = torch.tensor([sizes, centre_sizes], dtype=torch.int32)
    xyz, centres = (torch.randint(4, (sum(each), 3)) / 2 for each in (sizes, centre_sizes))
    return [xyz, centres, torch.randn(sum(sizes), 4), *counts]


def samples_of_stacks():
    return [stacks([9, 7], [4, 2]), stacks([40, 1, 1100], [5, 0, 8]), stacks([2], [1])]


def test_openpcdets_stacked_searches(dynamo):
    def model(xyz, centres, features, counts, centre_counts):
        b, n, m = counts.shape[0], xyz.shape[0], centres.shape[0]
        balls, nearest, picked, in_window = ints(m, 3), ints(m, 3), ints(m), ints(m, 2)
        squares, grouped, blended = torch.zeros(m, 3), torch.zeros(m, 4, 3), torch.zeros(m, 4)
        stacked.ball_query_wrapper(b, m, 0.6, 3, centres, centre_counts, xyz, counts, balls)
        members = balls.clamp(min=0)
        stacked.group_points_wrapper(b, m, 4, 3, features, counts, members, centre_counts, grouped)
        stacked.three_nn_wrapper(centres, centre_counts, xyz, counts, squares, nearest)
        stacked.three_interpolate_wrapper(features, nearest, 1 / (1 + squares), blended)
        scratch = torch.zeros(n)
        stacked.stack_farthest_point_sampling_wrapper(xyz, scratch, counts, picked, centre_counts)
        table = (torch.arange(27).view(1, 3, 3, 3) % 3 - 1).int()
        cells = torch.nn.functional.pad(centres * 2, (1, 0)).int()
        stacked.voxel_query_wrapper(
            m, 3, 3, 3, 2, 0.9, 1, 1, 1, centres, xyz, cells, table, in_window
        )
        of_mmcv = ops.grouping_operation(features, balls, counts, centre_counts)
        return balls, grouped, squares, nearest, blended, picked, in_window, of_mmcv

    assert_exports(model, samples_of_stacks(), dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_searches_by_offsets_and_by_batch_vectors(dynamo):
    def model(xyz, centres, features, counts, centre_counts):
        ends = counts.cumsum(0).int(), centre_counts.cumsum(0).int()
        batches = [pointops.offset2batch(each) for each in ends]
        return [
            pointops.batch2offset(batches[0]),
            pointops.knn_query_and_group(features, xyz, ends[0], centres, ends[1], None, 3, True),
            pointops.interpolation(xyz, centres, features, *ends),
            torch_cluster.knn(xyz, centres, 3, *batches),
            torch_cluster.radius_graph(xyz, 0.6, batches[0], max_num_neighbors=4),
            torch_cluster.fps(xyz, batches[0], 0.1, random_start=False),
        ]

    assert_exports(model, samples_of_stacks(), dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_suppression_as_openpcdet_calls_it(dynamo):
    def model(boxes):
        keep = torch.LongTensor(boxes.size(0))
        count = iou3d_nms_cuda.nms_gpu(boxes, keep, 0.1)
        return keep[:count], boxes.size(0) * boxes

    assert_exports(model, [[torch.rand(count, 7) * 3] for count in (4, 30, 1, 0)], dynamo)


def test_a_random_start_is_refused():
    with pytest.raises(NotImplementedError, match="fps with random_start"):
        exported(torch_cluster.fps, [[torch.rand(9, 3)]], dynamo=False)


@BOTH_IF_ASKED
def test_points_in_boxes_and_suppression(dynamo):
    def model(cloud, features, boxes, scores):
        (b, n, _), m = cloud.shape, boxes.shape[1]
        picked, nearest, squares = ints(b, 3), ints(b, m, 6), torch.zeros(b, m, 6)
        pointnet2_batch_cuda.farthest_point_sampling_wrapper(b, n, 3, cloud, cloud[..., 0], picked)
        knn_ext.knn_wrapper(b, n, m, 6, cloud, boxes[..., :3], nearest, squares)
        keep, banks = torch.zeros(m, dtype=torch.int64), features[:, :, None]
        count = iou3d_nms_cuda.nms_gpu(boxes[0], keep, 0.1)
        return [
            (picked, nearest, squares, keep[:count]),
            ops.RoIAwarePool3d((2, 3, 2), 3, "max")(boxes[0], cloud[0], features[0]),
            ops.RoIAwarePool3d(2, 9, "avg")(boxes[0], cloud[0], features[0]),
            ops.RoIPointPool3d(5)(cloud, features, boxes),
            ops.assign_score_withk(squares[..., None].cos(), banks, -banks, nearest.long()),
            ops.furthest_point_sample(cloud, n // 2),
            mx_driving.nms3d_on_sight(boxes[0], scores, 1.0),
            mx_driving.nms_rotated_dist(boxes[0, :, :5], scores, 0.2),
            mx_driving.npu_rotated_overlaps(boxes[..., 1:6], boxes[:, :2, 1:6]),
        ]

    def sample(batch, points, count):
        cloud, features = torch.randn(batch, points, 3), torch.randn(batch, points, 2)
        boxes = torch.cat([torch.randn(batch, count, 3), torch.rand(batch, count, 4) * 3], 2)
        return [cloud, features, boxes, torch.randint(5, (count,)) / 4]

    assert_exports(model, [sample(2, 30, 4), sample(3, 90, 17), sample(1, 4, 0)], dynamo, **CLOSE)
