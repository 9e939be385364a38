"""BEV pooling's versions 2 and 3 and voxel pooling, against float64 sums of the whole frustum."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from compat import mx_driving
from compat._extensions.bevdepth.voxel_pooling_inference_ext import (
    voxel_pooling_inference_forward_wrapper,
)
from compat._extensions.bevdepth.voxel_pooling_train_ext import voxel_pooling_train_forward_wrapper
from compat._extensions.bevdet.bev_pool_v2_ext import bev_pool_v2_backward, bev_pool_v2_forward
from compat._ops.scatter.frustum_pool import Ranks, frustum_pool, voxel_pool

BATCH, CAMERAS, DEPTHS, HEIGHT, WIDTH = FRUSTUM = 2, 3, 5, 2, 3
X, Y, Z = VOXELS = 5, 4, 3
# They fall short of a vector, end inside one, and pass a block of registers.
each_width = pytest.mark.parametrize("channels", [1, 19, 181])


class Scene:
    """Cameras whose points fall in and around a grid, and the sums that a matrix product gives."""

    def __init__(self, channels):
        self.depth = torch.randn(FRUSTUM, requires_grad=True)
        self.feat = torch.randn(BATCH, CAMERAS, HEIGHT, WIDTH, channels, requires_grad=True)
        self.xyz = torch.stack([torch.randint(-1, size + 1, FRUSTUM) for size in VOXELS], -1).int()
        self.shape = BATCH, Z, Y, X, channels
        x, y, z = self.xyz.unbind(-1)
        self.inside = ((self.xyz >= 0) & (self.xyz < torch.tensor(VOXELS))).all(-1)
        self.samples = torch.arange(BATCH).view(-1, 1, 1, 1, 1).expand(FRUSTUM).int()
        pixels = torch.arange(self.feat[..., 0].numel()).view(BATCH, CAMERAS, 1, HEIGHT, WIDTH)
        tables = [
            torch.arange(self.depth.numel()).view(FRUSTUM),
            pixels.expand(FRUSTUM),
            ((self.samples * Z + z) * Y + y) * X + x,
        ]
        self.ranks = [table[self.inside].int() for table in tables]

    def product(self):
        return self.depth[..., None] * self.feat[:, :, None]

    def expected(self):
        """The sums as `[batch, channels, z, y, x]`."""
        hits = [(self.xyz[..., [axis]] == torch.arange(VOXELS[axis])).double() for axis in range(3)]
        product = self.depth.double()[..., None] * self.feat.double()[:, :, None]
        hit = torch.einsum("...x,...y,...z->...zyx", *hits)
        return torch.einsum("bndhwc,bndhwzyx->bczyx", product, hit).float()

    def check(self, actual, expected):
        assert_close(actual, expected)
        grad, leaves = torch.randn_like(expected), (self.depth, self.feat)
        gradients = [torch.autograd.grad(each, leaves, grad) for each in (actual, expected)]
        assert_close(*gradients, atol=1e-4, rtol=1e-5)

    def sorted_by(self, table):
        """The ranks, and their intervals' starts and lengths."""
        order = self.ranks[table].argsort()
        lengths = self.ranks[table][order].unique_consecutive(return_counts=True)[1].int()
        return *[each[order] for each in self.ranks], (lengths.cumsum(0) - lengths).int(), lengths


@pytest.mark.verifies("frustum_pool")
@each_width
def test_versions_2_and_3(channels, backend):
    scene = Scene(channels)
    *ranks, starts, lengths = scene.sorted_by(2)
    ranks[2] = ranks[2].float()  # As BEVDet computes them.
    pooled = mx_driving.bev_pool_v2(scene.depth, scene.feat, *ranks, scene.shape, starts, lengths)
    scene.check(pooled, scene.expected())
    pooled = mx_driving.bev_pool_v3(scene.depth, scene.feat, *scene.ranks, scene.shape)
    scene.check(pooled, scene.expected())


@pytest.mark.verifies("frustum_pool", "frustum_unpool")
@each_width
def test_bevdets_extension(channels, backend):
    scene = Scene(channels)
    factors, out, grad = (scene.depth, scene.feat), *torch.randn(2, *scene.shape)
    *ranks, starts, lengths = scene.sorted_by(2)
    bev_pool_v2_forward(*factors, out, *ranks, lengths, starts)
    expected = scene.expected().permute(0, 2, 3, 4, 1)
    assert_close(out, expected)
    *ranks, starts, lengths = scene.sorted_by(1)
    gradients = tuple(map(torch.zeros_like, factors))
    bev_pool_v2_backward(grad, *gradients, *factors, *ranks, lengths, starts)
    assert_close(gradients, torch.autograd.grad(expected, factors, grad), atol=1e-4, rtol=1e-5)


@pytest.mark.verifies("voxel_pool")
@each_width
def test_points_that_are_multiplied_out(channels, backend):
    scene = Scene(channels)
    x, y, z = scene.xyz.unbind(-1)
    places = torch.stack([y, x, z, scene.samples], -1)[scene.inside]
    pooled = mx_driving.bev_pool(scene.product()[scene.inside], places, *scene.shape[:4])
    scene.check(pooled, scene.expected())
    shape = [BATCH, *torch.tensor(scene.shape[1:])]
    pooled = mx_driving.bev_pool_v3(None, scene.product()[scene.inside], None, None, places, shape)
    scene.check(pooled, scene.expected())
    pooled = mx_driving.npu_voxel_pooling_train(scene.xyz, scene.product(), torch.tensor(VOXELS))
    scene.check(pooled, scene.expected().sum(2))


def test_bevdepths_extensions_add_to_their_buffers(backend):
    scene, sizes = Scene(7), torch.tensor(VOXELS)
    expected = 1 + scene.expected().sum(2).permute(0, 2, 3, 1)
    xyz, out = scene.xyz.flatten(1, 4), torch.ones_like(expected)
    memo, features = torch.full_like(xyz, -1), scene.product().flatten(1, 4)
    assert voxel_pooling_train_forward_wrapper(*features.shape, *sizes, xyz, features, out, memo)
    assert_close(out, expected)
    places = torch.stack([scene.samples, scene.xyz[..., 1], scene.xyz[..., 0]], -1)
    assert torch.equal(memo, places.masked_fill(~scene.inside[..., None], -1).flatten(1, 4))

    factors = scene.depth.flatten(0, 1), scene.feat.flatten(0, 1).permute(0, 3, 1, 2)
    voxel_pooling_inference_forward_wrapper(*FRUSTUM, 7, *sizes, scene.xyz, *factors, out.fill_(1))
    assert_close(out, expected)


def pool_intervals(starts, lengths, ranks_bev=(0, 1, 1, 2)):
    """Four points of the values 1, 10, 100 and 1,000, in three cells."""
    depth, points = 10.0 ** torch.arange(4), torch.arange(4)
    tables = [torch.tensor(each, dtype=torch.int32) for each in (ranks_bev, starts, lengths)]
    ranks, shape = (points, points * 0, tables[0]), (1, 1, 1, 3, 1)
    pooled = mx_driving.bev_pool_v2(depth, torch.ones(1, 1), *ranks, shape, *tables[1:])
    return pooled.flatten().tolist()


@pytest.mark.parametrize(
    ("starts", "lengths", "sums"),
    [
        ([0, 1, 3], [1, 2, 1], [1, 110, 1000]),
        ([0, 2, 3], [2, 1, 1], [11, 100, 1000]),
        ([0, 1], [1, 3], [1, 1110, 0]),
        ([1, 3], [2, 1], [0, 110, 1000]),
        ([0, 1, 3], [1, 1, 1], [1, 10, 1000]),
        ([3, 0, 4], [1, 4, 0], [1111, 0, 1000]),
        ([], [], [0, 0, 0]),
    ],
)
def test_an_interval_goes_to_its_first_points_cell(starts, lengths, sums, backend):
    assert pool_intervals(starts, lengths) == sums


@pytest.mark.parametrize(("start", "length"), [(-1, 2), (3, 2), (0, -1), (2**31 - 1, 2**31 - 1)])
def test_an_interval_outside_the_ranks_is_refused(start, length):
    with pytest.raises(ValueError, match="interval_starts and interval_lengths must keep within"):
        pool_intervals([start], [length])


@pytest.mark.parametrize("stray", [-1, 180, 2**32])
@pytest.mark.parametrize("table", Ranks._fields)
def test_a_rank_outside_its_tensor_is_refused(table, stray):
    scene = Scene(2)
    ranks = Ranks(*[each.long() for each in scene.ranks])
    getattr(ranks, table)[-1] = stray
    with pytest.raises(ValueError, match=f"ranks_{table} holds {stray}, outside"):
        mx_driving.bev_pool_v3(scene.depth, scene.feat, *ranks, scene.shape)


def test_a_point_outside_the_grid_is_refused_where_the_original_would_misplace_it():
    with pytest.raises(ValueError, match=r"geom_feat holds \[0, 3, 0, 0\], outside a grid"):
        mx_driving.bev_pool(torch.ones(1, 2), torch.tensor([[0, 3, 0, 0]]), 1, 1, 2, 3)


def test_a_dropped_point_reaches_neither_the_sums_nor_the_gradient(backend):
    features = torch.tensor([[math.nan], [2], [math.inf]], requires_grad=True)
    pooled = voxel_pool(features, torch.tensor([-5, 1, 2**32]), 2)
    pooled.backward(torch.tensor([[math.nan], [3]]))
    assert (pooled.tolist(), features.grad.tolist()) == ([[0], [2]], [[0], [3], [0]])


def test_they_have_second_derivatives(backend):
    ranks = Ranks(*torch.tensor([[0, 2, 2, 1], [1, 0, 1, 1], [2, 0, 2, 2]]))
    depth, feat = (
        torch.randn(3, *rest, dtype=torch.float64).requires_grad_() for rest in ([], [2])
    )
    assert torch.autograd.gradgradcheck(lambda *each: frustum_pool(*each, ranks, 3), (depth, feat))
    assert torch.autograd.gradgradcheck(
        lambda x: voxel_pool(x, ranks.bev[:3] - 1, 2).square(), feat
    )


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        sizes = [each.numel() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.size = max([self.size, *sizes])
        return result


def test_the_product_is_never_built(backend):
    points, channels = 40_000, 80
    depth, feat = torch.rand(points).requires_grad_(), torch.rand(99, channels).requires_grad_()
    ranks = Ranks(*[torch.randint(end, (points,)) for end in (points, 99, 50)])
    with LargestTensor() as largest:
        frustum_pool(depth, feat, ranks, 50).sum().backward()
    assert largest.size < points * channels / 10


def test_many_cells_in_order_or_not(backend):
    """They are more than one thread takes at a time."""
    depth, feat = torch.randn(50), torch.randn(9, 80)
    ranks = Ranks(*[torch.randint(end, (3000,)) for end in (50, 9, 1000)])
    terms = depth[ranks.depth, None].double() * feat[ranks.feat]
    expected = terms.new_zeros(1000, 80).index_add(0, ranks.bev, terms).float()
    for order in (torch.arange(3000), ranks.bev.argsort()):
        assert_close(frustum_pool(depth, feat, Ranks(*[x[order] for x in ranks]), 1000), expected)
