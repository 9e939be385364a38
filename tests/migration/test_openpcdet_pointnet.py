"""OpenPCDet's PointNet++ entries and its pooling of boxes' points, against the CUDA kernels' loops.

Coordinates are whole, so that distances tie and fall on a ball's surface.
"""

import math

import pytest
import torch
from torch.testing import assert_close

from compat._extensions.openpcdet import pointnet2_batch_cuda as batch
from compat._extensions.openpcdet import pointnet2_stack_cuda as stack
from compat._extensions.openpcdet import roipoint_pool3d_cuda

from ..ops.points.helpers import furthest_by_thread
from .openpcdet_calls import counts, floats, ints

pytestmark = pytest.mark.usefixtures("backend")
SIZES, CENTRE_SIZES = [30, 0, 2, 11], [7, 2, 3, 0]


def lattice(*shape, side=5):
    return torch.randint(side, (*shape, 3)).float() - 2


def squares(centre, cloud):
    return (cloud - centre).square().sum(1).tolist()


def ball(centre, cloud, radius, count, empty):
    found = [n for n, square in enumerate(squares(centre, cloud)) if square < radius**2]
    return (found + found[:1] * count)[:count] if found else [empty] + [0] * (count - 1)


def three_nearest(centre, cloud, start=0):
    found = sorted((square, n) for n, square in enumerate(squares(centre, cloud)))
    return [(square, start + n) for square, n in [*found, *[(math.inf, 0)] * 3][:3]]


def by_centre(xyz, centres):
    """Each centre of a stack, with its sample's points and their start."""
    for n, (cloud, own) in enumerate(
        zip(xyz.split(SIZES), centres.split(CENTRE_SIZES), strict=True)
    ):
        yield from ((centre, cloud, sum(SIZES[:n])) for centre in own)


@pytest.mark.parametrize("radius", [1, 2, 3])
def test_ball_queries(radius):
    xyz, centres, idx = lattice(2, 30), lattice(2, 9), ints(2, 9, 4)
    assert batch.ball_query_wrapper(2, 30, 9, radius, 4, centres, xyz, idx) == 1
    assert idx.tolist() == [[ball(at, xyz[n], radius, 4, 0) for at in centres[n]] for n in (0, 1)]

    xyz, centres, idx = lattice(43), lattice(12), ints(12, 4)
    tensors = centres, counts(*CENTRE_SIZES), xyz, counts(*SIZES), idx
    assert stack.ball_query_wrapper(4, 12, radius, 4, *tensors) == 1
    assert idx.tolist() == [ball(at, own, radius, 4, -1) for at, own, _ in by_centre(xyz, centres)]


@pytest.mark.parametrize(("points", "threads"), [(1, 1), (7, 4), (8, 8), (45, 32), (2100, 1024)])
def test_furthest_point_sampling_settles_ties_by_thread(points, threads):
    xyz, idx = lattice(2, points, side=3), ints(2, 12)
    batch.farthest_point_sampling_wrapper(2, points, 12, xyz, floats(2, points) + 1e10, idx)
    assert idx.tolist() == [furthest_by_thread(cloud, 12, threads) for cloud in xyz]


def test_stacked_furthest_point_sampling_has_all_threads_in_each_sample():
    sizes, picks = [1100, 0, 5, 40], [9, 0, 7, 30]
    xyz, idx = lattice(sum(sizes), side=3), ints(sum(picks))
    stack.stack_farthest_point_sampling_wrapper(
        xyz, floats(len(xyz)) + 1e10, counts(*sizes), idx, counts(*picks)
    )
    assert idx.tolist() == [
        sum(sizes[:n]) + point
        for n, cloud in enumerate(xyz.split(sizes))
        for point in furthest_by_thread(cloud, picks[n], 1024)
    ]


@pytest.mark.parametrize("points", [2, 30])
def test_batched_three_nn(points):
    known, unknown, dist2, idx = lattice(2, points), lattice(2, 9), floats(2, 9, 3), ints(2, 9, 3)
    batch.three_nn_wrapper(2, 9, points, unknown, known, dist2, idx)
    expected = torch.tensor([[three_nearest(at, known[n]) for at in unknown[n]] for n in (0, 1)])
    assert_close(torch.stack([dist2, idx], 3), expected)


def test_stacked_three_nn():
    known, unknown, dist2, idx = lattice(43), lattice(12), floats(12, 3), ints(12, 3)
    stack.three_nn_wrapper(unknown, counts(*CENTRE_SIZES), known, counts(*SIZES), dist2, idx)
    expected = torch.tensor([three_nearest(*each) for each in by_centre(known, unknown)])
    assert torch.equal(torch.stack([dist2, idx], 2), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", ["gather", "group", "interpolate", "stacked interpolate"])
def test_reading_features_and_adding_their_gradients(kind, mode):
    """Each is a product with a matrix `[batch, points, results]`."""
    samples = 1 if kind.startswith("stacked") else 2
    idx = torch.randint(9, (samples, 5) if kind == "gather" else (samples, 5, 3)).int()
    weight, matrix = torch.randn(samples, 5, 3), torch.eye(9)[idx.long()]
    if kind.endswith("interpolate"):
        matrix = (matrix * weight[..., None]).sum(2)
    features, before = torch.randn(2, samples, 4, 9)
    expected = torch.einsum("bcp,b...p->bc...", features, matrix)
    grad = torch.randn_like(expected)
    with mode():
        idx, weight, out, total = idx.clone(), weight.clone(), grad.clone(), before.clone()
        if kind == "gather":
            batch.gather_points_wrapper(2, 4, 9, 5, features, idx, out)
            batch.gather_points_grad_wrapper(2, 4, 9, 5, grad, idx, total)
        elif kind == "group":
            batch.group_points_wrapper(2, 4, 9, 5, 3, features, idx, out)
            batch.group_points_grad_wrapper(2, 4, 9, 5, 3, grad, idx, total)
        elif kind == "interpolate":
            batch.three_interpolate_wrapper(2, 4, 9, 5, features, idx, weight, out)
            batch.three_interpolate_grad_wrapper(2, 4, 5, 9, grad, idx, weight, total)
        else:
            stack.three_interpolate_wrapper(features[0].T, idx[0], weight[0], out[0].T)
            stack.three_interpolate_grad_wrapper(grad[0].T, idx[0], weight[0], total[0].T)
    assert_close(out, expected)
    assert_close(total, before + grad.flatten(2) @ matrix.flatten(1, -2))


def test_pooling_the_points_of_boxes():
    # The first box is 4 long, upright and around z = 1. Its faces are inside, by the margin.
    boxes = torch.tensor([[[0, 0, 1, 4, 2, 2, math.pi / 2], [9, 9, 9, 1, 1, 1, 0]]])
    inside = [[0, 2, 0], [-1, 0, 2], [0.5, -1.5, 1]]
    outside = [[0, 2.001, 1], [1.5, 0, 1], [0, 0, -0.001], [0, 0, 2.001]]
    xyz = torch.tensor([[outside[0], *inside[:2], *outside[1:], inside[2]]])
    features = -torch.arange(7.0).view(1, 7, 1)
    for count, rows in [(2, [1, 2]), (7, [1, 2, 6, 1, 2, 6, 1])]:
        pooled, empty = floats(1, 2, count, 4), ints(1, 2)
        assert roipoint_pool3d_cuda.forward(xyz, boxes, features, pooled, empty) == 1
        assert torch.equal(pooled[0, 0], torch.cat([xyz, features], 2)[0, rows])
        assert (empty.tolist(), bool(pooled[0, 1].any())) == ([[0, 1]], False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_are_not_rounded_on_the_way(dtype):
    known = torch.tensor([[[1.0, 1, 0], [0, 7, 2], [512, 0, 0]]], dtype=dtype)
    dist2, idx = floats(1, 1, 3), ints(1, 1, 3)
    batch.three_nn_wrapper(1, 1, 3, torch.zeros(1, 1, 3, dtype=dtype), known, dist2, idx)
    assert_close(dist2, torch.tensor([[[2.0, 53, 512**2]]]))

    # The point is on the box's side, so only the margin holds it.
    box, point = torch.tensor([[[0, 0, 0, 2, 2, 2, 0]]], dtype=dtype), known[:, :1]
    pooled, empty = floats(1, 1, 1, 6), ints(1, 1)
    roipoint_pool3d_cuda.forward(point, box, point, pooled, empty)
    assert empty.item() == 0
