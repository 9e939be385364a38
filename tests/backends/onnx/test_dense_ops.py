"""mmcv's ops on boxes, maps and points, exported from one sample and run on others."""

import math

import pytest
import torch

from compat.mmcv import ops
from compat.mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

from .exporting import Calls, assert_exports

CLOSE = {"rtol": 1e-4, "atol": 2e-5, "equal_nan": True}


def upright(count):
    corners = torch.rand(count, 2) * 20 - 4
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * 9], 1)


def rotated(count):
    return torch.rand(count, 5) * torch.tensor([20, 20, 9, 9, 7]) + torch.tensor([-4, -4, 1, 1, -3])


def with_odd_rows(boxes):
    """Boxes that repeat, have no area, are reversed and are not finite."""
    boxes[1], boxes[2, 2:4], boxes[3, 2], boxes[4, 0] = boxes[0], 0, -9, math.nan
    return boxes


def test_overlaps_and_suppression(dynamo):
    def model(boxes, turned, solids, outlines, scores, labels):
        soft = {"type": "soft_nms", "iou_threshold": 0.3, "min_score": 0.2}
        return [
            ops.nms(boxes, scores, 0.3, score_threshold=0.2, max_num=7),
            ops.nms(boxes, scores, -1, offset=1),
            ops.batched_nms(boxes, scores, labels, {"iou_threshold": 0.2}),
            ops.batched_nms(boxes, scores, labels, soft),
            ops.nms_rotated(turned, scores, 0.1, labels, clockwise=False),
            ops.nms_quadri(outlines, scores, 0.2),
            ops.nms3d(solids, scores, 0.1),
            ops.bbox_overlaps(boxes, boxes),
            ops.box_iou_rotated(turned, turned.flip(0)),
            ops.box_iou_quadri(outlines, outlines.flip(0), aligned=True),
            ops.boxes_iou3d(solids, solids),
        ]

    def sample(count):
        solids = torch.cat([torch.randn(count, 3) * 3, 1 + torch.rand(count, 4) * 4], 1)
        scores, labels = torch.randint(9, (count,)) / 8, torch.randint(3, (count,))
        return [upright(count), rotated(count), solids, torch.randn(count, 8), scores, labels]

    samples = [sample(count) for count in (9, 70, 1, 0)]
    with_odd_rows(samples[1][0]), with_odd_rows(samples[1][1])
    assert_exports(model, samples, dynamo, **CLOSE)


def test_a_chain_of_rotated_boxes_is_settled_to_its_end():
    def chain(count):
        boxes = torch.tensor([[0.6 * place, 0, 1, 1, 0.1] for place in range(count)])
        return [boxes, -torch.arange(count).float()]

    def model(boxes, scores):
        return ops.nms_rotated(boxes, scores, 0.1)[1]

    assert model(*chain(101)).tolist() == list(range(0, 101, 2))
    assert_exports(model, [chain(2), chain(101)], dynamo=False)


def test_regions_of_interest(dynamo):
    def model(maps, rois, turned, offset):
        return [
            ops.roi_align(maps, rois, (2, 3), 0.5, 0, "avg", True),
            ops.roi_align(maps, rois, 2, 0.5, 2, "avg", False),
            ops.roi_align(maps, rois, 2, 0.5, 0, "max", True),
            ops.roi_pool(maps, rois, 2, 0.5),
            ops.prroi_pool(maps, rois, 2, 0.5),
            ops.deform_roi_pool(maps, rois, offset, 2, 0.5),
            ops.roi_align_rotated(maps, turned, 2, 0.5, 2),
            ops.riroi_align_rotated(maps, turned, 2, 0.5, 0, 2),
        ]

    def sample(count, *sizes):
        images = torch.randint(sizes[0], (count, 1)).float()
        rois = [torch.cat([images, boxes], 1) for boxes in (upright(count), rotated(count))]
        return [torch.randn(sizes[0], 4, *sizes[1:]), *rois, torch.randn(count, 2, 2, 2)]

    samples = [sample(3, 2, 7, 9), sample(12, 3, 11, 6), sample(0, 1, 5, 5)]
    with_odd_rows(samples[1][1][:, 1:]), with_odd_rows(samples[1][2][:, 1:])
    assert_exports(model, samples, dynamo, **CLOSE)


@pytest.mark.parametrize("opset", [18, None])
def test_deformable_layers(dynamo, opset):
    first = ops.DeformConv2dPack(4, 6, 3, stride=2, padding=1, groups=2, deform_groups=2)
    second = ops.ModulatedDeformConv2dPack(4, 3, (1, 3), padding=(0, 2), dilation=2)
    attention = ops.MultiScaleDeformableAttention(8, 2, 2, 3, batch_first=True)
    layers = torch.nn.ModuleList([first, second, attention])
    for parameter in layers.parameters():
        torch.nn.init.normal_(parameter, std=0.4)

    def model(maps, query, value, points, shapes, starts, locations):
        tables = {"spatial_shapes": shapes, "level_start_index": starts}
        attended = attention(query, value=value, reference_points=points, **tables)
        heads = value.view(*value.shape[:2], 2, 4)
        direct = multi_scale_deformable_attn_pytorch(heads, shapes, locations, locations[..., 0])
        return first(maps), second(maps), attended, direct

    def sample(batch, queries, levels):
        shapes = torch.tensor(levels)
        sizes = shapes.prod(1)
        tokens = [torch.randn(batch, count, 8) for count in (queries, sizes.sum())]
        tables = torch.rand(batch, queries, 2, 2), shapes, sizes.cumsum(0) - sizes
        locations = torch.randn(batch, queries, 2, 2, 1, 2)
        return [torch.randn(batch, 4, *levels[0]), *tokens, *tables, locations]

    samples = [sample(2, 5, [[6, 7], [3, 4]]), sample(3, 9, [[9, 5], [2, 1]])]
    assert_exports(Calls(model, layers), samples, dynamo, opset, **CLOSE)


def test_point_searches(dynamo):
    group = ops.QueryAndGroup(0.9, 4, min_radius=0.2)

    def model(cloud, features, boxes):
        centres = ops.gather_points(cloud.transpose(1, 2), ops.furthest_point_sample(cloud, 3))
        centres, columns = centres.transpose(1, 2), centres
        distances, nearest = ops.three_nn(cloud, centres)
        return [
            group(cloud, centres, features),
            ops.knn(6, cloud, centres),
            ops.three_interpolate(columns, nearest, distances),
            ops.points_in_boxes_part(cloud, boxes),
            ops.points_in_boxes_all(cloud, boxes),
            ops.chamfer_distance(cloud[..., :2], boxes[..., :2]),
        ]

    def sample(batch, points, boxes):
        cloud, features = torch.randn(batch, points, 3), torch.randn(batch, 2, points)
        return [cloud, features, torch.rand(batch, boxes, 7) * 4 - 1]

    assert_exports(model, [sample(2, 30, 4), sample(3, 90, 7), sample(1, 4, 1)], dynamo, **CLOSE)
