"""The checks that a GPU runs without a wait. Here the CPU is made to run them the same way."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import compat
from compat._base import deferred_checks as _deferred
from compat._ops import all_ops
from compat._ops.points.thread_order import furthest_by_threads
from compat._ops.scatter.bev_grids import Ranks, pool_points
from compat._ops.scatter.frustum_pool import frustum_pool, frustum_unpool
from compat.dispatch import Draw
from compat.mmcv import ops
from compat.mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)

from ..migration.openpcdet_calls import entry_called, named_arguments

attend = MultiScaleDeformableAttnFunction.apply
CURVE = [1.3, 2.1, 5.2, 0.7, 7.1, 1.6, 8.4, 4.3, 8.1, 6.2, 6.9, 5.3, 5.4, 5.7, 0.6, 6.8]
UPRIGHT, ROTATED = [1.3, 0.4, 6.1, 5.2], [4.1, 3.2, 5.3, 2.9, 0.4]
POOLS = {
    "roi_align": (ops.RoIAlign(2), UPRIGHT),
    "simple_roi_align": (ops.SimpleRoIAlign(2, 1.0), UPRIGHT),
    "roi_pool": (ops.RoIPool(2), UPRIGHT),
    "prroi_pool": (ops.PrRoIPool(2), UPRIGHT),
    "deform_roi_pool": (ops.DeformRoIPool(2), UPRIGHT),
    "roi_align_rotated": (ops.RoIAlignRotated(2, 1.0), ROTATED),
    "riroi_align_rotated": (ops.RiRoIAlignRotated(2, 1.0, num_orientations=2), ROTATED),
    "bezier_align": (ops.BezierAlign(2, 1.0, 0), CURVE),
}


@pytest.fixture(autouse=True)
def _deferring(monkeypatch):
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(_deferred, "_boards", {})


def at_once(function, *args):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_deferred, "DEVICE_TYPES", set())
        return function(*args)


def raises_once(message):
    with pytest.raises(ValueError, match=f"{message}.*an earlier call"):
        compat.synchronize()
    compat.synchronize()


def assert_nan_only_at(spoilt, actual, expected):
    torch.testing.assert_close(actual, expected.masked_fill(spoilt, math.nan), equal_nan=True)


def group(*indices):
    return ops.grouping_operation(torch.arange(3.0).view(1, 1, 3), torch.tensor([[indices]]))


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize("image", [2, -0.5, math.nan, 1e30])
def test_an_roi_without_an_image_is_nan_and_raised_later(op, image):
    layer, box = POOLS[op]
    maps = torch.randn(2, 4, 7, 9, requires_grad=True)
    rois = torch.tensor([[1, *box], [image, *box], [0, *box]])
    pooled, expected = layer(maps, rois), at_once(layer, maps, rois[::2])
    assert pooled[1].isnan().all()
    torch.testing.assert_close(pooled[::2], expected)
    grads = [torch.autograd.grad(y, maps, torch.ones_like(y)) for y in (pooled, expected)]
    torch.testing.assert_close(*grads)
    raises_once(f"^{op}: an RoI names an image outside the batch")


@pytest.mark.parametrize("index", [5, -1, 2**40])
def test_a_stray_index_spoils_only_what_it_touches(index):
    features, good = torch.randn(2, 4, 5), torch.randint(5, (2, 6, 3))
    bad = good.clone()
    bad[1, 2, 0] = bad[0, 4, 1] = index
    stray = (bad != good)[:, None]
    expected = at_once(ops.grouping_operation, features, good)
    assert_nan_only_at(stray, ops.grouping_operation(features, bad), expected)
    raises_once("group_points: an index")

    weight = torch.randn(2, 6, 3)
    expected = at_once(ops.three_interpolate, features, good, weight)
    assert_nan_only_at(stray.any(3), ops.three_interpolate(features, bad, weight), expected)
    raises_once("three_interpolate: an index")

    banks = torch.randn(2, 6, 3, 2), torch.randn(2, 5, 2, 4), torch.randn(2, 5, 2, 4)
    expected = at_once(ops.assign_score_withk, *banks, good).masked_fill(stray, 0)
    stray = torch.zeros_like(stray)
    stray[1, 0, 2] = True  # Only a centre can stray: another such index means no neighbour.
    assert_nan_only_at(stray, ops.assign_score_withk(*banks, bad), expected)
    raises_once("assign_score_withk: an index")


@pytest.mark.parametrize(
    ("shapes", "starts"),
    [
        ([[-4, -5], [2, 3]], [0, 20]),
        ([[4, 5], [2, 3]], [0, 21]),
        ([[4, 5], [2, 3]], [-1, 20]),
        ([[4, 5], [2, 3]], [0, 2**63 - 1]),
        ([[2**32, 2**32], [2, 13]], [0, 0]),
    ],
)
def test_bad_levels_spoil_the_whole_attention(shapes, starts):
    value = torch.randn(2, 26, 2, 4)
    samples = torch.rand(2, 3, 2, 2, 2, 2), torch.randn(2, 3, 2, 2, 2)
    good = value, torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20]), *samples
    torch.testing.assert_close(attend(*good), at_once(attend, *good))
    assert attend(value, torch.tensor(shapes), torch.tensor(starts), *samples).isnan().all()
    raises_once("deformable_attention: spatial_shapes")


@pytest.mark.parametrize(("table", "change"), [(1, -9), (1, 9), (2, -1), (2, 2**62)])
@pytest.mark.parametrize("name", ["deformable_aggregation", "geometric_kernel_attention"])
def test_bad_levels_spoil_the_whole_of_a_camera_models_samples(name, table, change):
    op = all_ops()[name]
    args = list(op.samples["odd"](Draw(torch.float32)))
    torch.testing.assert_close(op.function(*args), at_once(op.function, *args))
    args[table] = args[table] + change
    assert op.function(*args).isnan().all()
    raises_once(f"{name}: spatial_shape")


def test_levels_that_do_not_fill_the_value_spoil_only_a_call_that_needs_them_to():
    value, shapes, starts = torch.randn(2, 26, 2, 4), torch.tensor([[4, 5]]), torch.tensor([3])
    samples = torch.rand(2, 3, 2, 1, 2, 2), torch.randn(2, 3, 2, 1, 2)
    expected = at_once(attend, value[:, 3:23], shapes, starts - 3, *samples)
    torch.testing.assert_close(attend(value, shapes, starts, *samples), expected)
    assert multi_scale_deformable_attn_pytorch(value, shapes, *samples).isnan().all()
    raises_once("deformable_attention: spatial_shapes")


def test_stacked_grouping_keeps_its_counts_on_the_device():
    features = torch.randn(5, 2, requires_grad=True)
    indices = torch.tensor([[2, 0], [1, 1], [0, 0], [1, 0]])
    counts = torch.tensor([3, 0, 0, 2]), torch.tensor([2, 0, 1, 1], dtype=torch.int32)
    rows = torch.cat([features, torch.zeros(1, 2)])[torch.tensor([[2, 0], [1, 1], [5, 5], [4, 3]])]
    results = ops.grouping_operation(features, indices, *counts), rows.transpose(1, 2)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(y.square().sum(), features) for y in results])

    # Each of these would be a point of the next sample.
    stray = torch.tensor([[3, 0], [0, 0], [0, 1], [0, 0]])
    grouped = ops.grouping_operation(features, torch.maximum(indices, stray), *counts)
    torch.testing.assert_close(grouped, results[1].masked_fill(stray[:, None] > 0, 0))
    for sizes in ([3, 0, 0, 3], [6, -1, 0, 0]):
        with pytest.raises(ValueError, match="features_batch_cnt and indices_batch_cnt"):
            ops.grouping_operation(features, indices, torch.tensor(sizes), counts[1])


@pytest.mark.parametrize("loss", [ops.sigmoid_focal_loss, ops.softmax_focal_loss])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_a_stray_target_spoils_its_loss(loss, reduction):
    x, options = torch.randn(3, 4, dtype=torch.float16), (2.0, 0.25, None, reduction)
    expected = at_once(loss, x, torch.tensor([2, 0, 1]), *options)
    torch.testing.assert_close(loss(x, torch.tensor([2, 0, 1]), *options), expected)
    spoilt = torch.zeros_like(expected, dtype=torch.bool)
    spoilt[1 if reduction == "none" else ...] = True
    actual = loss(x.requires_grad_(), torch.tensor([2, 5, 1]), *options)
    assert_nan_only_at(spoilt, actual, expected)
    assert not torch.autograd.grad(actual.sum(), x)[0][1].any()
    raises_once("focal_loss: a target")


@pytest.mark.parametrize("place", [0, 5])
def test_a_stray_place_spoils_the_rotated_filters(place):
    x, places = torch.randn(2, 3, 1, 2, 2), torch.tensor([3, 1, 4, 2]).view(1, 2, 2, 1)
    expected = at_once(ops.active_rotated_filter, x, places)
    torch.testing.assert_close(ops.active_rotated_filter(x, places), expected)
    assert ops.active_rotated_filter(x, places.masked_fill(places == 4, place)).isnan().all()
    raises_once("active_rotated_filter: indices")


@pytest.mark.parametrize(
    ("entry", "name", "value", "result", "message"),
    [
        ("bev_pool_ext.bev_pool_forward", "geom_feats", 2, None, "bev_pool: each"),
        ("bev_pool_ext.bev_pool_forward", "interval_starts", 2**31 - 1, None, "bev_pool: each"),
        ("bev_pool_ext.bev_pool_forward", "interval_lengths", 3, None, "bev_pool: each"),
        ("bev_pool_ext.bev_pool_backward", "interval_starts", -1, None, "bev_pool: each"),
        ("bev_pool_ext.bev_pool_backward", "interval_lengths", 0, None, "bev_pool: each"),
        ("pointnet2_batch_cuda.group_points_wrapper", "idx", 9, "out", "an index"),
        ("pointnet2_stack_cuda.group_points_wrapper", "idx", 4, "out", "an index"),
        ("pointnet2_stack_cuda.group_points_grad_wrapper", "idx", -1, "grad_features", "an index"),
        ("pointnet2_stack_cuda.three_interpolate_wrapper", "idx", 9, "out", "an index"),
    ],
)
def test_a_fault_in_an_extensions_table_is_nan_and_raised_later(
    entry, name, value, result, message
):
    def run(given):
        torch.manual_seed(0)
        for each in given.values():
            if torch.is_tensor(each) and each.is_floating_point():
                each.normal_()
        returned = entry_called(entry)(*given.values())
        return given[result] if result else returned

    good, bad = (named_arguments()[entry] for _ in range(2))
    torch.testing.assert_close(run(good), at_once(run, good))
    compat.synchronize()
    bad[name].view(-1)[0] = value
    assert run(bad)[0].isnan().any()
    raises_once(message)


@pytest.mark.parametrize("name", ["idx_batch_cnt", "features_batch_cnt"])
def test_bad_counts_are_raised_by_the_grouping_that_follows_their_check(name):
    entry = "pointnet2_stack_cuda.group_points_wrapper"
    given = named_arguments()[entry]
    given[name][0] = 7
    with pytest.raises(ValueError, match="counts that add up"):
        entry_called(entry)(*given.values())


@pytest.mark.parametrize("table", range(3))
@pytest.mark.parametrize("stray", [-1, 2**32])
def test_a_stray_rank_spoils_the_frustums_sums_and_gradients(table, stray):
    depth, feat, ranks = torch.randn(3), torch.randn(3, 2), Ranks(*torch.randint(3, (3, 5)))
    args = depth, feat, ranks
    torch.testing.assert_close(frustum_pool(*args, 3), at_once(frustum_pool, *args, 3))
    ranks[table][2] = stray
    assert frustum_pool(*args, 3).isnan().all()
    raises_once("bev_pool: ranks")
    assert all(grad.isnan().all() for grad in frustum_unpool(torch.ones(3, 2), *args))
    raises_once("bev_pool: ranks")


@pytest.mark.parametrize(("table", "stray"), [(2, -1), (2, 2), (3, 40)])
def test_a_voxel_query_with_a_stray_index_finds_nothing(table, stray):
    query = all_ops()["voxel_query"]
    args = query.samples["window"](Draw(torch.float32))
    with compat.use_backend("reference"):
        assert torch.equal(query.function(*args), at_once(query.function, *args))
        args[table].view(-1)[0] = stray
        assert query.function(*args).tolist() == [[-1, 0, 0, 0, 0]] * 23
    raises_once("voxel_query: new_coords must name")


def test_a_point_outside_the_grid_spoils_the_sums():
    places = torch.tensor([[0, 1, 0, 0], [0, 2, 0, 0]])
    assert pool_points(torch.ones(2, 1), "places", places, (1, 1, 1, 3, 1)).sum() == 2
    assert pool_points(torch.ones(2, 1), "places", places, (1, 1, 1, 2, 1)).isnan().all()
    raises_once("bev_pool: a point")


@pytest.mark.parametrize("points", [11, 1100])
def test_the_order_of_ties_that_a_gpu_sorts_for_itself(points):
    lattice = torch.cartesian_prod(*[torch.arange(11.0)] * 3)[None, :points]
    assert torch.equal(furthest_by_threads(lattice, 9), at_once(furthest_by_threads, lattice, 9))


def refuses(function, *args):
    try:
        with compat.use_backend("portable"), torch.no_grad():
            function(*args)
        compat.synchronize()
    except (ValueError, IndexError, RuntimeError):
        return True
    return False


@pytest.mark.parametrize("stray", [-7, 100_003])
def test_every_op_refuses_the_same_integers_later_as_at_once(stray):
    refused = 0
    for name, op in all_ops().items():
        leaves, form = tree_flatten(next(iter(op.samples.values()))(Draw(torch.float32)))
        for place, x in enumerate(leaves):
            if getattr(x, "dtype", None) in (torch.int32, torch.int64) and x.numel():
                spoilt = x.flatten().index_fill(0, torch.tensor(0), stray).view(x.shape)
                args = tree_unflatten([*leaves[:place], spoilt, *leaves[place + 1 :]], form)
                expected = at_once(refuses, op.function, *args)
                assert refuses(op.function, *args) == expected, (name, place)
                refused += expected
    assert refused > 30


def test_the_next_checked_call_raises():
    group(3)
    with pytest.raises(ValueError, match=r"group_points: .*an earlier call"):
        ops.roi_align(torch.ones(1, 1, 2, 2), torch.zeros(1, 5), 1)
    assert group(2).item() == 2


def test_what_has_nothing_to_stand_in_is_raised_at_once():
    with pytest.raises(ValueError, match="names image 0 of a batch of 0"):
        ops.roi_align(torch.ones(0, 1, 2, 2), torch.zeros(1, 5), 1)
    with pytest.raises(ValueError, match="outside 0 points"):
        ops.grouping_operation(torch.ones(1, 1, 0), torch.tensor([[[0]]]))


def test_a_plug_in_gets_checked_arguments(add_backend):
    seen = []

    def declines(features, images, *_):
        seen.append(images)
        yield "it only looks"

    add_backend("acme").kernel("roi_align", declines=declines)(None)
    ops.roi_align(torch.ones(2, 1, 2, 2), torch.tensor([[1.0, 0, 0, 1, 1], [7, 0, 0, 1, 1]]), 1)
    torch.testing.assert_close(seen, [torch.tensor([1, 0])])
    raises_once("roi_align")


def test_a_fault_outlives_its_thread_and_inference_mode():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(torch.inference_mode()(group), 3).result()
    raises_once("group_points")
    group(-1)
    with torch.inference_mode():
        raises_once("group_points")


def test_a_compiled_program_keeps_its_checks():
    def model(maps, rois, indices, shapes):
        pooled = ops.roi_align(maps, rois, 2).flatten(2)
        value = ops.gather_points(pooled, indices).transpose(1, 2)[:, :, None]
        places = torch.full((1, 1, 1, 1, 1, 2), 0.5)
        return attend(value, shapes, torch.tensor([0]), places, places[..., 0])

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    good = torch.randn(1, 3, 7, 9), torch.tensor([[0, *UPRIGHT]]), torch.tensor([[3, 1]])
    shapes = torch.tensor([[1, 2]])
    torch.testing.assert_close(compiled(*good, shapes), at_once(model, *good, shapes))
    assert compiled(*good, shapes + 1).isnan().all()
    raises_once("deformable_attention")
    with pytest.raises(ValueError, match="roi_align"):
        compiled(good[0], good[1] + 1, good[2], shapes)


def test_a_last_fault_is_reported_at_exit():
    program = (
        "import torch; from compat._base import deferred_checks; from compat.mmcv import ops;"
        "deferred_checks.DEVICE_TYPES.add('cpu');"
        "ops.gather_points(torch.ones(1, 1, 1), torch.tensor([[1]]))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "group_points: an index lies outside the points" in process.stderr
