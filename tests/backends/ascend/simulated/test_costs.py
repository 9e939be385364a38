"""Calls, waits and memory of the plain-torch kernels, at the sizes of real models.

`pytest -s` prints these rows of the table in docs/plain-torch.md.
"""

from functools import cache, partial
from typing import NamedTuple

import pytest
import torch
from costs import measure

import compat.spconv.pytorch as spconv
from compat._bench.lidar.voxels import simulated_scan
from compat.backends.portable import _host
from compat.mmcv import ops
from compat.mmcv.ops.diff_iou_rotated import box2corners
from compat.mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch


def test_the_counts_of_a_known_program():
    one_mib = torch.ones(2**18, device="npu", requires_grad=True)

    def program(x):
        kept = x.exp()  # Backward needs this, and not the sum below.
        result = (kept + 1).view(2, -1) * 2
        return result, result[0, 0].item()

    costs = measure(program, one_mib)
    assert (costs.calls, costs.waits, costs.uploads) == (4, 1, 0)
    assert (costs.peak, costs.held) == (3, 1)
    assert measure(program, one_mib, backward=True).calls == 6


def learnt(*shape):
    return torch.rand(shape).to("npu").requires_grad_()


@cache
def street():
    return simulated_scan().indices


def sparse(*layers):
    network, sites = spconv.SparseSequential(*layers).to("npu"), street().to("npu")
    x = spconv.SparseConvTensor(learnt(len(sites), 16), sites, [41, 1600, 1408], 1)
    return lambda: network(x).features


def down_and_up():
    down = spconv.SparseConv3d(16, 32, 3, 2, 1, indice_key="down")
    return sparse(down, spconv.SparseInverseConv3d(32, 16, 3, "down"))


def uniform(rows, *ranges):
    low, high = torch.tensor(ranges, dtype=torch.float32).T
    return torch.lerp(low, high, torch.rand(rows, len(ranges))).to("npu")


def upright(rows):
    corners, sides = uniform(rows, (0, 1100), (0, 600), (16, 230), (16, 200)).chunk(2, 1)
    return torch.cat([corners, corners + sides], 1)


def cars(rows):
    return uniform(rows, (0, 140), (-80, 80), (3, 5), (1.4, 2), (-3, 3))


def cuboids(rows):
    return uniform(rows, (0, 140), (-80, 80), (-1, 0), (3, 5), (1.4, 2), (1.4, 2), (-3, 3))


def quadrilaterals(rows):
    return box2corners(cars(rows)[None])[0].flatten(1)


def suppression(function, boxes, threshold):
    return partial(function, boxes, uniform(len(boxes), (0, 1))[:, 0], threshold)


def by_class():
    labels, scores = torch.randint(80, (20_000,)).to("npu"), uniform(20_000, (0, 1))[:, 0]
    return partial(ops.batched_nms, upright(20_000), scores, labels, {"iou_threshold": 0.5})


def matching():
    return partial(ops.nms_match, torch.cat([upright(5000), uniform(5000, (0, 1))], 1), 0.5)


def overlaps(function, make, rows):
    return partial(function, make(rows), make(100))


def bevformer_camera():
    shapes = torch.tensor([[116, 200], [58, 100], [29, 50], [15, 25]])
    value = learnt(1, int(shapes.prod(1).sum()), 8, 32)
    samples = learnt(1, 10_000, 8, 4, 8, 2), learnt(1, 10_000, 8, 4, 8)
    return partial(multi_scale_deformable_attn_pytorch, value, shapes.to("npu"), *samples)


def flownet():
    layer = ops.Correlation(max_displacement=10, dilation_patch=2)
    return partial(layer, learnt(2, 256, 48, 64), learnt(2, 256, 48, 64))


class Most(NamedTuple):
    calls: int
    waits: int
    peak: int
    held: int = 1


# A dagger asks for the backward pass too.
BOUNDS = {
    "submanifold convolution, window 3 †": (
        lambda: sparse(spconv.SubMConv3d(16, 16, 3)),
        Most(120, 2, 40, 4),
    ),
    "the same, window 7 †": (lambda: sparse(spconv.SubMConv3d(16, 16, 7)), Most(220, 2, 150, 10)),
    "strided convolution †": (
        lambda: sparse(spconv.SparseConv3d(16, 32, 3, 2, 1)),
        Most(130, 3, 40, 4),
    ),
    "the same, and its inverse †": (down_and_up, Most(180, 3, 45, 6)),
    "transposed convolution †": (
        lambda: sparse(spconv.SparseConvTranspose3d(16, 16, 2, 2)),
        Most(110, 3, 50, 4),
    ),
    "sparse max pool †": (lambda: sparse(spconv.SparseMaxPool3d(3, 2, 1)), Most(150, 3, 20, 2)),
    "sparse average pool †": (lambda: sparse(spconv.SparseAvgPool3d(3, 2, 1)), Most(75, 3, 10, 4)),
    "`nms`, 20,000 boxes": (lambda: suppression(ops.nms, upright(20_000), 0.7), Most(8, 2, 2)),
    "`batched_nms`, 20,000 of 80 classes": (by_class, Most(8, 3, 2)),
    "`soft_nms`, 1,000": (lambda: suppression(ops.soft_nms, upright(1000), 0.5), Most(8, 2, 1)),
    "`nms_rotated`, 4,096": (lambda: suppression(ops.nms_rotated, cars(4096), 0.1), Most(8, 2, 1)),
    "`nms3d`, 4,096": (lambda: suppression(ops.nms3d, cuboids(4096), 0.1), Most(8, 2, 1)),
    "`nms_quadri`, 2,000": (
        lambda: suppression(ops.nms_quadri, quadrilaterals(2000), 0.1),
        Most(760, 2, 20),
    ),
    "`nms_match`, 5,000": (matching, Most(110, 2, 170)),
    "`bbox_overlaps`, 200,000 by 100": (
        partial(overlaps, ops.bbox_overlaps, upright, 200_000),
        Most(55, 0, 280),
    ),
    "`box_iou_rotated`, 200,000 by 100": (
        partial(overlaps, ops.box_iou_rotated, cars, 200_000),
        Most(830, 2, 180),
    ),
    "`boxes_iou3d`, 20,000 by 100": (
        partial(overlaps, ops.boxes_iou3d, cuboids, 20_000),
        Most(450, 1, 25),
    ),
    "`box_iou_quadri`, 20,000 by 100": (
        partial(overlaps, ops.box_iou_quadri, quadrilaterals, 20_000),
        Most(760, 1, 25),
    ),
    "deformable attention, one BEVFormer camera †": (bevformer_camera, Most(420, 1, 450)),
    "`Correlation`, FlowNetC, batch 2": (lambda: torch.no_grad()(flownet()), Most(55, 0, 50)),
    "the same †": (flownet, Most(220, 0, 120, 30)),
}
WITHOUT_THE_CPP = {
    "`nms`, 20,000 boxes": Most(450, 1, 320),
    "`batched_nms`, 20,000 of 80 classes": Most(340, 2, 90),
    "`soft_nms`, 1,000": Most(1000, 5, 25),
    "`nms_rotated`, 4,096": Most(410, 2, 40),
}


def check(title, most):
    costs = measure(BOUNDS[title][0](), backward="†" in title)
    print(f"\n| {title} | {costs.calls:,} | {costs.waits} | {costs.peak:.0f} | {costs.held:.0f} |")
    over = [name for name, bound in most._asdict().items() if getattr(costs, name) > bound]
    assert over == [], costs


@pytest.mark.parametrize("title", BOUNDS)
def test_the_costs_stay_within_their_bounds(title):
    if "nms" in title and (reason := _host.why_no_compiled_kernels()):
        pytest.skip(reason)
    check(title, BOUNDS[title][1])


@pytest.mark.parametrize("title", WITHOUT_THE_CPP)
def test_suppression_without_a_compiler(monkeypatch, title):
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "no compiler")
    check(title, WITHOUT_THE_CPP[title])
