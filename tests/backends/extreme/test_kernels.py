"""Every C++ kernel, and portable's, through the public API, on extreme input.

`tox -e sanitized` runs the C++ ones too.
"""

import math

import pytest
import torch
from torch.func import functional_call

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat import pointgroup_ops, pointops, torch_cluster, torch_scatter
from compat._ops.attention.aggregation import deformable_aggregation
from compat._ops.attention.geometric_kernel import geometric_kernel_attention
from compat._ops.boxes import iou_rotated
from compat._ops.image import text_regions
from compat._ops.points import furthest, group_rows, search, vector_pool, voxel_query
from compat._ops.scatter import bev_pool, frustum_pool, ranks
from compat._ops.transformer.weight_gradient import add_weight_gradient
from compat.backends.portable import _host
from compat.dispatch._policy import forced_backend
from compat.mmcv import ops
from compat.mmcv.ops.diff_iou_rotated import box2corners
from compat.rotary import apply_rotary_pos_emb, npu_rotary_mul
from compat.spconv.pytorch.utils import PointToVoxel
from compat.transformer_engine.common import recipe

pytestmark = pytest.mark.only_backend("cpu")
also_portable = pytest.mark.only_backend("cpu", "portable")
only_portable = pytest.mark.only_backend("portable")
no_indices = pytest.mark.troubles("not finite", "huge", "setting")
only_values = pytest.mark.troubles("not finite", "huge")


@pytest.fixture
def _portable_sweeps_a_table(monkeypatch):
    """It would otherwise run the same C++ as `cpu`."""
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "no compiler")


def upright(draw, count):
    corners = torch.randn(count, 2).repeat(1, 2) * (1 + count**0.5 / 2)
    boxes = corners + torch.randn(count, 4) * 2 + torch.tensor([0, 0, 5, 5])
    return draw.spoiled((boxes * 8).round() / 8, grad=False)


def rotated(draw, count, grad=False):
    # Off the grid of eighths, since the gradient jumps where corners touch.
    spreads = torch.tensor([1 + count**0.5 / 2] * 2 + [2] * 3)
    boxes = torch.randn(count, 5) * spreads + torch.tensor([0, 0, 4, 4, 0])
    boxes[:, 2:4] += boxes[:, 2:4] > 0  # Dividing by a sliver's area would cost digits.
    return draw.spoiled(boxes, grad)


def cuboids(draw, *shape):
    return draw.floats(*shape, 7, mean=[0, 0, -1, 3, 3, 3, 0], grad=False)


def cloud(draw, *shape):
    return draw.floats(*shape, grad=False)


@no_indices
@also_portable
@pytest.mark.usefixtures("_portable_sweeps_a_table")
def test_nms(draw, agree):
    count = draw.size(4097)
    options = draw.number(0, 0.3, 0.7), draw.count(0, 1), draw.number(0, 0.2)
    agree(ops.nms, upright(draw, count), cloud(draw, count), *options)


@also_portable
@pytest.mark.usefixtures("_portable_sweeps_a_table")
def test_batched_nms(draw, agree):
    count, settings = draw.size(257), {"type": "nms", "iou_threshold": draw.number(0.3)}
    agree(
        ops.batched_nms, upright(draw, count), cloud(draw, count), draw.indices(4, count), settings
    )


@no_indices
def test_soft_nms(draw, agree):
    count = draw.size(257)
    numbers = draw.number(0.3, 0.3, 0), draw.number(0.5), draw.number(0.01)
    method = draw.choice(["naive", "linear", "gaussian"])
    scores = draw.spoiled(torch.rand(count), grad=False)
    agree(ops.soft_nms, upright(draw, count), scores, *numbers, method, draw.count(0, 1))


@also_portable
@pytest.mark.usefixtures("_portable_sweeps_a_table")
def test_nms_rotated(draw, agree):
    count = draw.size(257)
    labels = draw.indices(3, count) if draw.flag() else None
    agree(
        ops.nms_rotated,
        rotated(draw, count),
        cloud(draw, count),
        draw.number(0.3),
        labels,
        cancels=True,
    )


@no_indices
@only_portable
def test_nms_quadri(draw, agree):
    count = draw.size(257)
    corners = draw.spoiled(box2corners(rotated(draw, count).double()[None])[0].flatten(1), False)
    labels = draw.indices(3, count) if draw.flag() else None
    agree(ops.nms_quadri, corners, cloud(draw, count), draw.number(0.3), labels, cancels=True)


@no_indices
@also_portable
def test_nms_match(draw, agree):
    count = draw.size(513)
    detections = torch.cat([upright(draw, count), cloud(draw, count, 1)], 1)
    agree(ops.nms_match, detections, draw.number(0, 0.3, 0.7))


@no_indices
def test_bbox_overlaps(draw, agree):
    count, aligned = draw.size(513), draw.flag()
    sets = upright(draw, count), upright(draw, count if aligned else draw.size(33))
    boxes = [each.requires_grad_() for each in draw.sample(sets, 2)]
    agree(ops.bbox_overlaps, *boxes, draw.choice(["iou", "iof"]), aligned, draw.count(0, 1))


@only_values
def test_box_iou_3d(draw, agree):
    def solids(count):
        x, y, length, width, yaw = rotated(draw, count).unbind(1)
        z, height = draw.floats(2, count, mean=[[0], [3]], grad=False)
        return draw.spoiled(torch.stack([x, y, z, length, width, height, yaw], 1))

    count, aligned = draw.size(17), draw.flag()
    sets = solids(count), solids(count if aligned else draw.size(9))
    agree(iou_rotated.box_iou_3d, *sets, aligned, cancels=True)


@only_values
def test_box_iou_rotated(draw, agree):
    count, aligned = draw.size(17), draw.flag()
    boxes = rotated(draw, count, True), rotated(draw, count if aligned else draw.size(9), True)
    agree(
        ops.box_iou_rotated, *boxes, draw.choice(["iou", "iof"]), aligned, draw.flag(), cancels=True
    )


def test_roi_align(draw, agree):
    batch, count = draw.size(3), draw.size(9)
    maps = draw.floats(batch, draw.size(33), draw.size(17), draw.size(17))
    images = draw.indices(batch, count, 1).to(draw.dtype)
    rois = draw.laid_out(torch.cat([images, upright(draw, count)], 1), torch.nan)
    size = draw.count(1, 2, 4), draw.count(1, 2, 8)
    options = draw.number(0.5, 1, 4), draw.count(0, 0, 1, 2), draw.choice(["avg", "max"])
    if options[2] == "max" and 0 in maps.stride()[2:]:
        maps = maps.detach()  # Rounding decides which of equal samples gets the gradient.
    agree(ops.roi_align, maps, rois, size, *options, draw.flag())


def test_roi_align_rotated(draw, agree):
    batch, count = draw.size(3), draw.size(9)
    maps = draw.floats(batch, draw.size(65), draw.size(9), draw.size(9))
    images = draw.indices(batch, count, 1).to(draw.dtype)
    rois = draw.laid_out(torch.cat([images, rotated(draw, count)], 1), torch.nan)
    size = draw.count(1, 2, 7), draw.count(1, 3, 7)
    options = size, draw.number(0.5, 1, 2), draw.count(0, 0, 1, 2)
    if draw.flag():
        agree(ops.roi_align_rotated, maps, rois, *options, draw.flag(), draw.flag(), cancels=True)
    else:
        turns = draw.count(1, max(maps.shape[1], 1)), draw.flag()
        agree(ops.riroi_align_rotated, maps, rois, *options, *turns, cancels=True)


@no_indices
def test_carafe(draw, agree):
    batch, height, width = draw.size(2), draw.size(5), draw.size(33)
    side, groups, scale = (draw.choice(usual) for usual in ([1, 3, 5], [1, 2], [1, 2, 3]))
    features = draw.floats(batch, groups * draw.size(17), height, width)
    masks = draw.floats(batch, groups * side**2, height * scale, width * scale)
    agree(ops.carafe, features, masks, *map(draw.count, (side, groups, scale)), cancels=True)


def test_text_regions(draw, agree):
    shape = draw.size(17), draw.size(33)
    seeds = draw.indices(4, *shape) * (torch.rand(shape) < 0.1)
    masks = draw.laid_out(torch.rand(draw.size(3), *shape) < 0.8, True)
    agree(text_regions.contour_expand, masks, seeds, draw.count(0, 2), draw.count(3))
    mask, contour = draw.laid_out(torch.rand(2, *shape) < 0.8, True)
    embedding, options = cloud(draw, *shape, draw.size(5)), (draw.count(4), draw.number(0.9, 2.1))
    agree(text_regions.pixel_group, mask, embedding, seeds, contour, *options)


@no_indices
def test_deform_conv(draw, agree):
    batch, groups, height, width = draw.size(2), draw.size(3, 1), draw.size(7, 1), draw.size(7, 1)
    channels, taps = groups * draw.size(33, draw.trouble == "not finite"), groups * 9
    x, weight = draw.floats(batch, channels, height, width), draw.floats(2, channels, 3, 3)
    offset = draw.floats(batch, 2 * taps, height, width, spread=2)
    mask, reach = draw.floats(batch, taps, height, width), draw.count(1, 2)
    options = draw.count(1), reach, reach, draw.count(1), draw.count(groups)
    agree(ops.modulated_deform_conv2d, x, offset, mask, weight, None, *options)


def level_tables(draw, *axes, least=0):
    """The shapes and starts of levels, and the length of the rows that right ones would cover."""
    sides = [draw.size(9, least) for _ in range(2 * math.prod(axes))]
    shapes = torch.tensor(sides).view(*axes, 2)
    sizes = shapes.prod(-1)
    starts = sizes.flatten().cumsum(0).view(axes) - sizes
    if draw.is_wild("index", 0.9):
        table = draw.choice([shapes, starts])
        table.copy_(table.where(torch.rand(table.shape) < 0.5, draw.indices(9, *table.shape)))
    return shapes, starts, int(sizes.sum())


@pytest.mark.troubles("not finite", "huge", "index")
def test_deformable_aggregation(draw, agree):
    shapes, starts, length = level_tables(draw, draw.size(3, 1), draw.size(4, 1))
    views, groups = (draw.size(2), draw.size(33), draw.size(5), len(shapes)), draw.size(3, 1)
    features = draw.floats(views[0], length, groups * draw.size(65))
    locations = draw.floats(*views, 2, spread=0.5, mean=0.5)
    weights = draw.floats(*views, shapes.shape[1], groups)
    agree(deformable_aggregation, features, draw.laid_out(shapes, -1), starts, locations, weights)


@pytest.mark.troubles("not finite", "huge", "index")
def test_geometric_kernel_attention(draw, agree):
    shapes, starts, length = level_tables(draw, draw.size(4, 1), least=1)
    each = draw.size(2), draw.size(33), draw.size(3), len(shapes), draw.size(9)
    value = draw.floats(each[0], length, each[2], draw.size(129))
    samples = draw.indices(11, *each, 2), draw.floats(*each)
    agree(geometric_kernel_attention, value, draw.laid_out(shapes, -1), starts, *samples)


@pytest.mark.troubles("not finite", "huge", "index")
@also_portable
def test_deformable_attention(draw, agree):
    shapes, starts, length = level_tables(draw, draw.size(4, 1))
    each = draw.size(2), draw.size(33), draw.size(3), len(shapes), draw.size(9)
    value = draw.floats(each[0], length, each[2], draw.size(65))
    locations, weights = draw.floats(*each, 2, spread=0.5, mean=0.5), draw.floats(*each)
    attend = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    agree(attend, value, draw.laid_out(shapes, -1), starts, locations, weights, 64)


@no_indices
@also_portable
def test_correlation(draw, agree):
    shape = draw.size(3), draw.size(9), draw.size(9), draw.size(129)
    # A NaN that the windows step over leaves the output finite, and still spoils the gradients.
    steps = (1,) if draw.trouble == "not finite" else (1, 2)
    window = draw.count(1, 1, 3), draw.count(0, 1, 4), draw.count(*steps), draw.count(0, 1, 2)
    options = *window, draw.count(*steps), draw.count(1, 2, 8)
    agree(lambda *maps: ops.Correlation(*options)(*maps), draw.floats(*shape), draw.floats(*shape))


def test_sigmoid_focal_loss(draw, agree):
    rows, classes = draw.size(33), draw.size(65)
    logits, target = draw.floats(rows, classes, spread=4), draw.indices(classes + 1, rows)
    weight = draw.floats(classes) if draw.flag() else None
    numbers, reduction = (draw.number(0, 1.5, 2), draw.number(0.25)), draw.choice(["none", "sum"])
    agree(ops.sigmoid_focal_loss, logits, target, *numbers, weight, reduction)


def two_clouds(draw, axes=3):
    batch = draw.size(2)
    # Only many searches among many points go through a tree.
    sizes = (draw.size(4097, 129), 400) if draw.flag() else (draw.size(4097), draw.size(257))
    return [cloud(draw, batch, size, axes) for size in sizes]


@no_indices
def test_ball_query(draw, agree):
    options = draw.number(0, 0.25), draw.number(0.3, 0.5, 2), draw.count(1, 5, 200)
    agree(ops.ball_query, *options, *two_clouds(draw))


def ends_of_samples(draw, points):
    return torch.tensor([*sorted(draw.choices(range(points + 1), k=2)), points])


@no_indices
def test_pointops_ball_query(draw, agree):
    xyz, centres = cloud(draw, draw.size(257), 3), cloud(draw, draw.size(513), 3)
    stacks = xyz, ends_of_samples(draw, len(xyz)), centres, ends_of_samples(draw, len(centres))
    options = draw.count(1, 5, 200), draw.number(0.5, 1), draw.number(0, 0.25)
    agree(lambda *args: pointops.ball_query(*args)[0], *options, *stacks)


@no_indices
def test_ballquery_batch_p(draw, agree):
    xyz = cloud(draw, draw.size(513), 3)
    ends = ends_of_samples(draw, len(xyz))
    samples = pointops.offset2batch(ends), torch.cat([ends[:1] * 0, ends])
    agree(pointgroup_ops.ballquery_batch_p, xyz, *samples, draw.number(0.25, 1, 9), 1)


@pytest.mark.troubles("index", "setting")
def test_bfs_cluster(draw, agree):
    points, entries = draw.size(129), draw.size(513)
    lists = draw.indices(points, entries), draw.indices(min(entries // 2, 9), points, 2)
    agree(pointgroup_ops.bfs_cluster, draw.indices(2, points), *lists, draw.count(1, 3))


@no_indices
def test_knn(draw, agree):
    agree(ops.knn, draw.count(1, 5, 99), *two_clouds(draw))


@only_values
def test_three_nn_and_chamfer_distance(draw, agree):
    if draw.flag():
        agree(ops.three_nn, *two_clouds(draw)[::-1])
    else:
        agree(ops.chamfer_distance, *two_clouds(draw, 2))


@no_indices
def test_furthest_point_sample(draw, agree):
    batch, count = draw.size(3), draw.count(0, 1, 9, 400)
    if draw.flag():
        agree(ops.furthest_point_sample, cloud(draw, batch, draw.size(4097), 3), count)
    else:
        agree(ops.furthest_point_sample_with_dist, cloud(draw, batch, *[draw.size(129)] * 2), count)


def split_in_three(draw, points):
    cuts = sorted(draw.randint(0, points) for _ in range(2))
    counts = torch.tensor([0, *cuts, points]).diff()
    return counts + draw.indices(1, 3) if draw.is_wild("index", 0.3) else counts


def test_stacked_searches(draw, agree):
    axes = draw.choice([1, 2, 3, 3, 5])
    points, centres = (cloud(draw, draw.size(most), axes) for most in (513, 4097))
    stacks = points, centres, split_in_three(draw, len(points)), split_in_three(draw, len(centres))
    count, radius = draw.count(1, 5, 60), draw.number(0.3, 0.5, 2)
    agree(search.stacked_knn, *stacks, count)
    agree(search.stacked_radius, *stacks, radius, count)
    agree(search.stacked_ball_query, *stacks, 0, radius, count)
    picks = split_in_three(draw, draw.choice([0, 9, 600]))
    agree(furthest.stacked_furthest_point_sample, centres, stacks[3], picks)


@pytest.mark.troubles("index", "setting")
def test_matchings_and_walks(draw, agree):
    def seeded(function):
        return lambda *args: torch.manual_seed(0) and function(*args)

    nodes, edges = draw.size(65, 1), draw.size(257)
    row, col, start = (draw.indices(nodes, size) for size in (edges, edges, draw.size(129)))
    agree(seeded(torch_cluster.graclus_cluster), row, col, None, nodes)
    walk = start, draw.choice([-1, 0, 1, 5]), draw.number(1, 0.5), draw.number(1, 4)
    agree(seeded(torch_cluster.random_walk), row, col, *walk, True, nodes)


@pytest.mark.troubles("not finite", "huge", "index")
def test_grouping_and_interpolation(draw, agree):
    batch, points, targets = draw.size(3), draw.size(33), draw.size(33)
    features = draw.floats(batch, draw.size(17), points)
    indices = draw.indices(points, batch, targets, 3)
    if draw.flag():
        agree(ops.grouping_operation, features, indices)
    else:
        agree(ops.three_interpolate, features, indices, draw.floats(batch, targets, 3))


@only_values
def test_points_in_boxes(draw, agree):
    batch = draw.size(3)
    function = draw.choice([ops.points_in_boxes_all, ops.points_in_boxes_part])
    # Only many boxes go through a grid.
    points, boxes = cloud(draw, batch, draw.size(513), 3), cuboids(draw, batch, draw.size(65))
    agree(function, points, boxes)


@no_indices
def test_roipoint_pool3d(draw, agree):
    shape = draw.size(2), draw.size(513)
    tensors = cloud(draw, *shape, 3), draw.floats(*shape, draw.size(4))
    count, boxes = draw.count(1, 7, 300), cuboids(draw, shape[0], draw.size(5))
    agree(lambda *tensors: ops.RoIPointPool3d(count)(*tensors), *tensors, boxes)


@no_indices
def test_roiaware_pool3d(draw, agree):
    points, size = draw.size(513), (draw.count(1, 2), draw.count(4), draw.count(2))
    options = size, draw.count(1, 3, 128), draw.choice(["max", "avg"])
    tensors = cloud(draw, points, 3), draw.floats(points, draw.size(9))
    boxes = cuboids(draw, draw.size(5))
    agree(lambda *tensors: ops.RoIAwarePool3d(*options)(*tensors), boxes, *tensors)


def voxel_grid(draw):
    cell = [draw.number(0.3, 1, 1e-4), 0.5, 2]
    return cell, [-2, draw.number(-2, -1e8), -2, 2, 2, draw.number(2, 1e9)]


@no_indices
def test_voxelize(draw, agree):
    points = cloud(draw, draw.size(4097), draw.size(5, 3))
    limits = draw.count(1, 30, 9999), draw.count(1, 5)
    options = *voxel_grid(draw), points.shape[1], *limits
    agree(lambda points: PointToVoxel(*options).generate_voxel_with_id(points), points)


@no_indices
def test_dynamic_voxelization(draw, agree):
    agree(ops.voxelization, cloud(draw, draw.size(513), 4), *voxel_grid(draw), -1, -1)


@pytest.mark.troubles("not finite", "huge", "index")
def test_dynamic_scatter(draw, agree):
    points = draw.size(513)
    tensors = draw.floats(points, draw.size(17)), draw.indices(4, points, draw.size(5))
    agree(ops.dynamic_scatter, *tensors, draw.choice(["max", "mean", "sum"]))


def rows_to_reduce(draw):
    shape = draw.size(513), draw.size(129)
    return torch.randint(-9, 9, shape) if draw.random() < 0.2 else draw.floats(*shape)


def test_scatter(draw, agree):
    src, name = rows_to_reduce(draw), draw.choice(["sum", "mean", "min", "max"])
    index, dim_size = draw.indices(9, len(src)), draw.choice([-1, 0, 2**31, 9, 9, 9, 9, 12])
    agree(getattr(torch_scatter, f"scatter_{name}"), src, index, 0, None, dim_size)


def test_segment_csr(draw, agree):
    src, name = rows_to_reduce(draw), draw.choice(["sum", "mean", "min", "max"])
    indptr = draw.indices(len(src) + 1, draw.size(65))
    rising = indptr if draw.is_wild("setting") else indptr.sort().values
    agree(getattr(torch_scatter, f"segment_{name}_csr"), src, rising)


def sparse_layer(draw, agree, kinds, settings):
    axes, batch, rows = draw.size(4, 1), draw.count(1, 3), draw.size(513)
    shape = [draw.count(5, 9, 9, 9, 2**15, 2**31 - 1) for _ in range(axes)]
    corner = torch.tensor(
        [0, *(draw.choice([0, size - 5]) if 5 < size < 2**31 else 0 for size in shape)]
    )
    sites = torch.cat(
        [draw.indices(min(max(batch, 0), 3), rows, 1), draw.indices(5, rows, axes)], 1
    )
    sites = draw.laid_out(sites + corner.to(sites.dtype), -1)
    kind, channels = draw.choice(kinds), (draw.size(65, 1), draw.size(65, 1))
    window = {name: draw.count(*usual) for name, usual in settings.items()}
    features = draw.floats(rows, channels[0])
    size = [draw.choice([1, 3, 3] if kind == "SubMConv" else [1, 2, 3]) for _ in range(axes)]
    parameters = draw.floats(channels[1], *size, channels[0]), draw.floats(channels[1])

    def run(features, weight=None, bias=None):
        x = spconv.SparseConvTensor(features, sites, shape, batch)
        make = getattr(spconv, f"{kind}{axes}d", None) or getattr(spconv, f"SparseMaxPool{axes}d")
        if "Pool" in kind:
            y = make(size, **window)(x)
        else:
            layer = make(*channels, size, **window)
            y = functional_call(layer, {"weight": weight, "bias": bias}, (x,))
        return y.features, y.indices

    agree(run, features, *(() if "Pool" in kind else parameters))


WINDOW = {"stride": (1, 2, 3), "padding": (0, 1, 2), "dilation": (1, 1, 2)}


@also_portable
def test_submanifold_conv(draw, agree):
    sparse_layer(draw, agree, ["SubMConv"], {"dilation": (1, 2)})


@also_portable
def test_strided_and_transposed_conv(draw, agree):
    sparse_layer(draw, agree, ["SparseConv", "SparseConvTranspose"], WINDOW)


@only_values
def test_fused_batch_norm(draw, agree):
    size, relu = draw.size(129, 1), [torch.nn.ReLU()] * draw.flag()
    wide = torch.promote_types(draw.dtype, torch.float32)
    norm = torch.nn.BatchNorm1d(size, eps=0.01, dtype=wide).train(draw.flag())
    layers = spconv.SparseSequential(norm, *relu)

    def run(x, weight, bias):
        # Torch's own backward rounds to 16 bits on the way, so it is given the wide dtype.
        rows = x.to(wide) if forced_backend.value == "reference" else x
        return functional_call(layers, {"0.weight": weight, "0.bias": bias}, (rows,)).to(x.dtype)

    # Off the grid of eighths, since rounding would decide the ReLU's slope at zero.
    parameters = [torch.randn(size, dtype=wide, requires_grad=True) for _ in range(2)]
    agree(run, draw.floats(draw.size(257), size), *parameters, cancels=True)


def test_sparse_pool(draw, agree):
    sparse_layer(draw, agree, ["SparseMaxPool", "SparseAvgPool"], WINDOW)


@only_values
def test_activation(draw, agree):
    names = ["GELU", "QGELU", "ReLU", "SReLU", "SiLU", "GLU", "GEGLU", "ReGLU", "SwiGLU"]
    layer = getattr(te.ops, draw.choice(names))()
    agree(layer, draw.floats(draw.size(17), 2 * draw.size(257), spread=3))


@no_indices
def test_norm(draw, agree):
    size, eps, kind = draw.size(513, 1), draw.number(0.01), draw.choice([te.LayerNorm, te.RMSNorm])
    names = ["weight", "bias"] if kind is te.LayerNorm else ["weight"]

    def run(x, *parameters):
        layer = kind(size, eps, device="cpu")
        return functional_call(layer, dict(zip(names, parameters, strict=True)), (x,))

    agree(run, draw.floats(draw.size(129), size), *[draw.floats(size) for _ in names], cancels=True)


@only_values
def test_rotary(draw, agree):
    shape, width = [draw.size(5) for _ in range(3)], 2 * draw.size(33)
    table = [draw.choice([1, size]) for size in shape]
    if draw.flag():
        tensors = draw.floats(*shape, width), draw.floats(*table, width), draw.floats(*table, width)
        agree(npu_rotary_mul, *tensors, draw.choice(["half", "interleave"]))
    else:
        q, k = (draw.floats(*shape, width + draw.size(9)) for _ in range(2))
        agree(apply_rotary_pos_emb, q, k, *[draw.floats(table[0], table[2], width) for _ in "cs"])


@only_values
def test_fp8_linear(draw, agree):
    recipes = [recipe.DelayedScaling, recipe.Float8CurrentScaling, recipe.MXFP8BlockScaling]
    recipes += [recipe.Float8BlockScaling, lambda: recipe.Float8BlockScaling(True)]
    scaling, inputs, outputs = draw.choice(recipes)(), draw.size(129, 1), draw.size(65, 1)

    def run(x, weight):
        layer = te.Linear(inputs, outputs, bias=False, device="cpu", params_dtype=weight.dtype)
        with te.autocast(recipe=scaling):
            return functional_call(layer, {"weight": weight}, (x,))

    agree(run, draw.floats(draw.size(65), inputs), draw.floats(outputs, inputs))


@only_values
def test_weight_gradient(draw, agree):
    rows, outputs, inputs = draw.size(97), draw.size(193), draw.size(257)
    dtype = draw.choice([torch.float16, torch.bfloat16])

    def run(grad, x):
        total = torch.ones(outputs, inputs)
        add_weight_gradient(total, grad.to(dtype), x.to(dtype))
        return total

    agree(run, draw.floats(rows, outputs, grad=False), draw.floats(rows, inputs, grad=False))


@no_indices
def test_sde_step(draw, agree):
    pytest.importorskip("diffusers")
    shape, level = (draw.size(3), draw.size(3), draw.size(4097)), draw.number(0.7)
    kind = draw.choice(["sde", "dance_sde", "cps"])
    given = draw.floats(*shape, grad=False) if draw.flag() else None

    def run(output, sample):
        scheduler = compat.scheduler.FlowMatchSDEDiscreteScheduler(sde_type=kind)
        scheduler.set_timesteps(4)
        options = {"generator": torch.Generator().manual_seed(0)} if given is None else {}
        step = scheduler.step(
            output, scheduler.timesteps[1], sample, noise_level=level, prev_sample=given, **options
        )
        return step.prev_sample, step.log_prob, step.prev_sample_mean

    agree(run, draw.floats(*shape), draw.floats(*shape), widest=torch.float32)


def test_voxel_query(draw, agree):
    points, centres, grid = draw.size(65), draw.size(257), [draw.size(5) for _ in range(4)]
    table = draw.indices(3 * points, *grid) - max(2 * points, 1)
    cells = draw.indices(7, centres, 4)
    cells = torch.cat([cells[:, :1] % max(grid[0], 1), cells[:, 1:] - 1], 1)
    settings = [draw.count(0, 1, 4) for _ in range(3)], draw.number(0.5, 2), draw.count(1, 5, 99)
    clouds = cloud(draw, points, 3), cloud(draw, centres, 3)
    agree(voxel_query.voxel_query, *clouds, cells, table, *settings)


@no_indices
def test_vector_pools_searches(draw, agree):
    samples = range(draw.size(3))
    sizes, centres = ([draw.size(most) for _ in samples] for most in (4097, 65))
    stack = cloud(draw, sum(sizes), 3), cloud(draw, sum(centres), 3)
    counts = torch.tensor([sizes, centres], dtype=torch.int32)
    search = *stack, *counts, draw.number(0.25, 1, 3), draw.count(1, 7, 1000), draw.flag()
    if draw.random() < 0.3:
        agree(vector_pool.stacked_neighbours, *search)
    else:
        features, grid = draw.floats(sum(sizes), draw.size(9)), [draw.count(1, 3) for _ in range(3)]
        agree(vector_pool.vector_pool, features, *search, grid, draw.flag())


def test_three_nn_among(draw, agree):
    points, centres = draw.size(65), draw.size(129)
    clouds = cloud(draw, points, 3), cloud(draw, centres, draw.size(33), 3)
    lists = draw.indices(points, 60), draw.indices(40, centres), draw.indices(21, centres)
    agree(vector_pool.three_nn_among, *clouds, *lists)


def test_group_rows(draw, agree):
    points, channels, groups, size = draw.size(33), draw.size(65), draw.size(129), draw.size(17)
    rows = draw.indices(points + 1, groups, size) - 1
    if draw.flag():
        agree(group_rows.group_rows, draw.floats(points, channels), rows)
    else:
        agree(group_rows.ungroup_rows, draw.floats(groups, channels, size), rows, points)


@pytest.mark.troubles("index")
def test_ranks_in_groups(draw, agree):
    agree(ranks.ranks_in_groups, draw.indices(draw.choice([3, 500, 2**30]), draw.size(4097)))


@pytest.mark.troubles("index")
def test_frustum_pool(draw, agree):
    points, channels = draw.size(513), draw.size(200)
    depths, pixels, cells = draw.size(300), draw.size(33), draw.size(65)
    depth, feat = draw.floats(depths), draw.floats(pixels, channels)
    tables = frustum_pool.Ranks(*[draw.indices(end, points) for end in (depths, pixels, cells)])
    if draw.flag():
        tables = tables._replace(bev=tables.bev.sort().values)
    if draw.flag():
        agree(lambda *args: frustum_pool.frustum_pool(*args, tables, cells), depth, feat)
    else:
        grad = draw.floats(cells, channels)
        agree(lambda *args: frustum_pool.frustum_unpool(*args, tables), grad, depth, feat)


@pytest.mark.troubles("index")
def test_voxel_pool(draw, agree):
    points, cells = draw.size(513), draw.size(65)
    features = draw.floats(points, draw.size(200))
    agree(frustum_pool.voxel_pool, features, draw.indices(cells + 3, points), cells)


def test_bev_pool(draw, agree):
    runs, channels = draw.size(129), draw.size(65)
    starts, lengths = 9 * torch.randperm(runs) + draw.indices(3, runs), draw.indices(7, runs) + 1
    tables = 2 * torch.randperm(runs) + draw.indices(2, runs), starts, lengths
    if draw.flag():
        agree(bev_pool.bev_pool, draw.floats(9 * runs, channels), *tables, 2 * runs)
    else:
        agree(bev_pool.bev_unpool, draw.floats(2 * runs, channels), *tables, 9 * runs)
