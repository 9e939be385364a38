"""mmcv's ops past each of the vendor's limits, and in each of its traps."""

from functools import partial
from math import inf, nan, pi

import mx_driving
import pytest
import torch
from torch_npu import simulator

import compat
from compat._ops import all_ops
from compat._ops.voxels.voxelize import make_voxel_grid
from compat.dispatch import Draw
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking.compare import copied_to
from compat.dispatch._contract import contract_of

OPS = all_ops()
CALLS = {
    "deform_conv2d": ("deform_conv", "plain"),
    "modulated_deform_conv2d": ("deform_conv", "masked"),
    "group_points": ("group_points", "groups"),
    "three_interpolate": ("three_interpolate", "some"),
    "assign_score_withk": ("assign_score_withk", "some"),
    "roi_align_rotated": ("roi_align_rotated", "strided"),
    "sigmoid_focal_loss": ("sigmoid_focal_loss", "mean"),
    "furthest_point_sampling": ("furthest_point_sample", "some"),
    "furthest_point_sample_with_dist": ("furthest_point_sample_with_dist", "some"),
    "knn": ("knn", "several"),
    "radius": ("stacked_radius", "uneven"),
    "points_in_boxes_all": ("points_in_boxes_part", "finite"),
    "voxelization": ("voxel_cells", "finite"),
    "scatter_max": ("dynamic_scatter", "max"),
}
WITH_GRADIENTS = list(CALLS)[:7]
OTHER_CALLS = {
    "boxes_overlap_bev": ("box_iou_rotated", "table"),
    "npu_roi_align": ("roi_align", "plain"),
    "npu_roi_alignbk": ("roi_align", "plain"),
}


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def declined(call):
    op, sample = (CALLS | OTHER_CALLS)[call]
    with pytest.warns(compat.FallbackWarning), compat.trace() as trace:
        OPS[op].function(*OPS[op].samples[sample](Draw(torch.float32, "npu")))
    return trace.calls[-1].declined["ascend"]


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("clockwise", [False, True])
def test_rotated_rois_that_are_tiny_inverted_outside_or_not_finite(agrees, aligned, clockwise):
    rois = [
        [1, 4.1, 5.3, 0.2, 0, 0.3],
        [0, 6.2, 3.1, -5, 7, 1],
        [0, -1, 11, 30, 9, 8],
        [1, 1e20, 3, 4, 4, 0],
        [1, 3, 3, torch.inf, 4, 0],
        [0, 3, 3, 4, 4, torch.nan],
    ]
    options = (2, 3), 0.5, 3, aligned, clockwise
    agrees("roi_align_rotated", leaf(2, 3, 5, 6), torch.tensor(rois), *options)


@pytest.mark.parametrize(
    ("channels", "width", "count"), [(1, 6, 42000), (2600, 3, 2), (510, 1030, 3)]
)
def test_rotated_rois_past_the_buffer_or_a_16_bit_stride(agrees, channels, width, count):
    # Sixteenths of a pixel are exact at any width, and keep the samples off the map's border.
    centres, sides = torch.randint(16, (count, 2)) / 8 + 1 / 16, torch.randint(1, 5, (count, 2))
    rois = torch.nn.functional.pad(torch.cat([centres, sides], 1), (1, 1))
    agrees("roi_align_rotated", leaf(1, channels, 2, width), rois, (1, 2), 1, 1, True, False)


def test_a_group_of_points_is_contiguous_and_may_be_written_to():
    features, indices = leaf(2, 3, 5), torch.randint(5, (2, 4, 2))

    def centred(features, indices):
        return OPS["group_points"].function(features, indices).sub_(1).view(6, 8)

    with compat.use_backend("ascend"):
        actual = centred(features.npu(), indices.npu())
    assert torch.equal(actual.cpu(), centred(features, indices))


def test_grouping_past_1024_channels(agrees):
    agrees("group_points", leaf(2, 1030, 5), torch.randint(5, (2, 3, 2)))


@pytest.mark.parametrize(
    ("points", "groups", "size", "kernels", "channels"),
    [(3, 7, 2, 2, 5), (3, 2, 7, 1, 1), (5, 3, 2, 16, 515), (2, 1, 2, 625, 9)],
)
def test_scores_of_few_points_or_many_channels(agrees, points, groups, size, kernels, channels):
    banks = [leaf(2, points, kernels, channels) for _ in range(2)]
    indices = torch.randint(points, (2, groups, size), dtype=torch.int32)
    agrees("assign_score_withk", leaf(2, groups, size, kernels), *banks, indices)


def test_interpolation_past_10000_targets(agrees):
    agrees(
        "three_interpolate", leaf(1, 2, 900), torch.randint(900, (1, 10050, 3)), leaf(1, 10050, 3)
    )


@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
@pytest.mark.parametrize(("points", "channels", "cells"), [(900, 2, 700), (9, 2050, 2), (4, 2, 0)])
def test_scatter_of_large_cells_wide_rows_and_no_cell(agrees, reduction, points, channels, cells):
    coors = torch.randint(-1, cells, (points, 3)).int()
    agrees(
        "dynamic_scatter", torch.randn(points, channels).round().requires_grad_(), coors, reduction
    )


def test_the_largest_of_values_that_are_not_finite():
    feats = torch.tensor([1, torch.inf, torch.nan, -torch.inf, -torch.inf, -2, torch.inf])[:, None]
    coors = torch.tensor([0, 0, 0, 1, 1, 2, 2])[:, None]
    scatter = partial(OPS["dynamic_scatter"].function, reduce_type="max")
    with compat.use_backend("ascend"):
        largest = scatter(feats.to("npu"), coors.to("npu"))[0]
    torch.testing.assert_close(largest.cpu(), scatter(feats, coors)[0], equal_nan=True)


@pytest.mark.parametrize("scale", [1, 2**20])
def test_sampling_with_ties_far_points_and_points_that_are_not_finite(agrees, scale):
    xyz = torch.randint(3, (4, 30, 3)).float() * scale
    xyz[1, 4::5, 0], xyz[2, :3, 1], xyz[3] = torch.nan, torch.inf, torch.nan
    agrees("furthest_point_sample", xyz, 28)


def test_sampling_of_a_batch_that_is_too_large_for_one_call(agrees):
    agrees("furthest_point_sample", torch.randn(3, 50000, 3), 3)


def test_sampling_by_a_table_with_ties_huge_distances_and_nan(agrees):
    line = torch.randint(6, (3, 12, 1)).float()
    line[1, 3::4] = torch.nan
    table = (line - line.mT).abs()
    table[2] *= 2.0**70
    agrees("furthest_point_sample_with_dist", table, 10)


@pytest.mark.parametrize("scale", [1, 2**20])
def test_neighbours_among_far_points_and_points_that_are_not_finite(agrees, scale):
    xyz, centres = torch.randn(2, 9, 3) * scale, torch.randn(2, 4, 3) * scale
    xyz[0, 2, 1], centres[1, 0, 0] = torch.nan, torch.inf
    agrees("knn", xyz, centres, 120)


def test_of_equally_near_points_any_is_taken():
    xyz = torch.randint(3, (1, 30, 3)).float()
    with compat.use_backend("ascend"):
        distances, indices = OPS["three_nn"].function(xyz.npu(), xyz.npu())
    table = (xyz[:, :, None] - xyz[:, None]).norm(dim=3)
    torch.testing.assert_close(distances.cpu(), table.sort().values[..., :3])
    torch.testing.assert_close(distances.cpu(), table.gather(2, indices.cpu().long()))


@pytest.mark.parametrize("op", ["points_in_boxes_all", "points_in_boxes_part"])
def test_points_on_the_faces_of_over_200_boxes(agrees, op):
    boxes = torch.tensor([0.0, 0, 0, 2, 2, 0, 0]).repeat(2, 210, 1)
    boxes[..., 2], boxes[..., 5] = torch.randn(2, 210) * 50, torch.rand(2, 210)
    points = boxes[..., :3].clone()
    points[:, ::3, 0] = 1
    points[:, 1::3, 2] += boxes[:, 1::3, 5]
    agrees(op, points, boxes)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9599"])
@pytest.mark.parametrize("start", [0, -500])
def test_hard_voxels_of_points_on_the_cells_edges_or_all_outside(agrees, chip, start):
    points = (start + torch.randint(400, (60, 4))) * 0.16
    with simulator.chip(chip):
        agrees("voxelize", points, make_voxel_grid([0.16] * 3, [0, 0, 0, 64, 64, 40]), 30, 2)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9599"])
def test_focal_loss_of_one_class_and_the_background(agrees, chip):
    with simulator.chip(chip):
        agrees("sigmoid_focal_loss", leaf(4, 1), torch.arange(4) % 2, 2, 0.25, leaf(1), "none")


def test_focal_loss_of_more_classes_than_a_950_takes(agrees):
    target = torch.tensor([0, 4094, 4095, 4999, 5000])
    with simulator.chip("Ascend950PR_9599"):
        agrees("sigmoid_focal_loss", leaf(5, 5000), target, 2, 0.25, leaf(5000), "none")


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9599"])
@pytest.mark.parametrize(("ratio", "aligned"), [(0, False), (2, True), (-1, True)])
def test_rois_that_are_tiny_flat_or_outside(agrees, chip, ratio, aligned):
    rois = torch.tensor([[1, 4.1, 5.3, 4.2, 5.9], [0, 3, 3, 3, 7], [0, -9.1, -5.3, 30, 9]])
    with simulator.chip(chip):
        agrees("roi_align", leaf(2, 3, 5, 6), rois, (2, 3), 0.5, ratio, "avg", aligned)


def awkward_boxes():
    """Far from the origin, boxes that coincide, share the line of a side, touch or are broken."""
    boxes = [[900, -700, 10, height, 0.7 + turn] for height in (20, 22) for turn in (0, 4 * pi)]
    boxes += [[x, 50, 2, 4, turns * pi / 2] for x in (0, 1, 2) for turns in range(3)]
    boxes += [[0, 0, 30, 30, 1.8], [-6.8160615, 29.2154293, 30, 30, 1.8], [0, 0, 1e-3, 2e-3, 1]]
    boxes += [[0, 0, 0, 1, 0], [0, 0, -1, -1, 0], [nan, 0, 1, 1, 0], [0, 0, inf, 1, 0]]
    return torch.tensor([*boxes, [1e30, 0, 1, 1, 1]])


@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_overlaps_of_awkward_boxes(agrees, mode):
    boxes = awkward_boxes()
    agrees("box_iou_rotated", boxes, boxes, mode, False)
    agrees("box_iou_rotated", boxes, boxes.roll(1, 0), mode, True)


def test_boxes_that_are_all_apart_have_a_gradient_of_0(agrees):
    agrees("box_iou_3d", leaf(2, 7), (torch.rand(3, 7) + 100 * torch.eye(7)[0]).requires_grad_(), 0)


@pytest.mark.parametrize("labelled", [False, True])
def test_rotated_nms_over_several_blocks(agrees, monkeypatch, labelled):
    monkeypatch.setattr("compat.backends.ascend.boxes.nms._BLOCK", 16)
    boxes = torch.cat([awkward_boxes(), torch.rand(30, 5) * 4])
    labels = torch.arange(len(boxes)) % 2 if labelled else None
    agrees("nms_rotated", boxes, torch.randint(5, boxes.shape[:1]).float(), labels, 0.23)


@pytest.mark.parametrize(
    ("op", "args", "reason"),
    [
        ("knn", (torch.ones(1, 100, 3), torch.ones(1, 1, 3), 100), "k up to 99"),
        (
            "voxelize",
            (torch.ones(1, 3), make_voxel_grid([1] * 3, [0] * 3 + [9] * 3), 1, 1001),
            "1,000 points",
        ),
        (
            "voxelize",
            (torch.ones(1, 3), make_voxel_grid([1] * 3, [0] * 3 + [257] * 3), 1, 1),
            "256",
        ),
        (
            "sigmoid_focal_loss",
            (torch.tensor([[20.0]]), torch.tensor([1]), 2, 0.2, None, "sum"),
            "logits from -80 to 12",
        ),
        (
            "roi_align",
            (torch.ones(1, 1, 2, 2), torch.tensor([[0, 0, 0, 1e9, 1]]), 1, 1, 0, "avg", True),
            "huge",
        ),
        (
            "assign_score_withk",
            (torch.ones(1, 1, 1, 626), *torch.ones(2, 1, 1, 626, 1), torch.zeros(1, 1, 1).long()),
            "up to 625 kernels",
        ),
        ("nms_rotated", (torch.ones(1, 5), torch.ones(1), None, 0), "a threshold of"),
    ],
)
def test_calls_past_a_limit_are_declined(op, args, reason):
    with compat.use_backend("ascend"), pytest.raises(compat.BackendError, match=reason):
        OPS[op].function(*copied_to("npu", args))


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("assign_score_withk", [(1, 1, 1, 8), (1, 2**22, 8, 64), (1, 2**22, 8, 64), (1, 1, 1)]),
        ("deform_conv", [(2**12, 64, 32, 32), (2**12, 18, 32, 32), None, (1, 64, 3, 3)]),
        (
            "deformable_attention",
            [(8, 2**20, 8, 32), (1, 2), (1,), (8, 1, 8, 1, 1, 2), (8, 1, 8, 1, 1)],
        ),
        ("group_points", [(2, 2**10, 2**20), (2, 1, 1)]),
        ("roi_align_rotated", [(8, 256, 1024, 1024), (1,), (1, 5), None, None, ()]),
    ],
)
def test_what_32_bit_offsets_cannot_reach_is_declined(op, shapes):
    args = [None if shape is None else torch.ones(()).npu().expand(shape) for shape in shapes]
    args += [
        torch.float32 if name == "dtype" else None for name in contract_of(op).names[len(args) :]
    ]
    assert bound_kernel(op, "ascend").refusal(*args) == "it needs under 2^31 values in a tensor"


@pytest.mark.parametrize("call", [*WITH_GRADIENTS, *list(OTHER_CALLS)[:2]])
def test_a_second_derivative_raises(call):
    op, sample = (CALLS | OTHER_CALLS)[call]
    args = OPS[op].samples[sample](Draw(torch.float32, "npu"))
    result = OPS[op].function(*args)
    result = result[0] if isinstance(result, tuple) else result
    (grad,) = torch.autograd.grad(result.square().sum(), args[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


@pytest.mark.parametrize("call", CALLS)
def test_a_release_without_the_call_is_declined(first_use, monkeypatch, call):
    monkeypatch.delattr(mx_driving, call)
    assert f"has no {call}" in declined(call)


@pytest.mark.parametrize(
    ("call", "direction"),
    [(call, "forward") for call in CALLS | OTHER_CALLS]
    + [(call, "backward") for call in WITH_GRADIENTS],
)
def test_a_wrong_kernel_is_set_aside(first_use, call, direction):
    with simulator.fault(call, direction):
        assert "self-check" in declined(call)
