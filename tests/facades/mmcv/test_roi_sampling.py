"""The RoI and point ops, against plain loops in float64 and `grid_sample`."""

import itertools
import math
from functools import partial

import pytest
import torch
from torch.nn.functional import grid_sample
from torch.testing import assert_close

from compat.backends._shared.scatter import row_sums as _row_sums
from compat.backends._shared.scatter import segments as _segments
from compat.backends.reference.rois import _bins as _roi_bins
from compat.backends.reference.rois import box_features
from compat.mmcv.ops.bezier_align import BezierAlign, bezier_align
from compat.mmcv.ops.border_align import BorderAlign, border_align
from compat.mmcv.ops.deform_roi_pool import (
    DeformRoIPool,
    DeformRoIPoolPack,
    ModulatedDeformRoIPoolPack,
    deform_roi_pool,
)
from compat.mmcv.ops.point_sample import (
    SimpleRoIAlign,
    point_sample,
    rel_roi_point_to_rel_img_point,
)
from compat.mmcv.ops.prroi_pool import PrRoIPool, prroi_pool
from compat.mmcv.ops.riroi_align_rotated import RiRoIAlignRotated, riroi_align_rotated
from compat.mmcv.ops.roi_align import RoIAlign, roi_align
from compat.mmcv.ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from compat.mmcv.ops.roi_pool import RoIPool, roi_pool
from compat.mmcv.ops.rotated_feature_align import rotated_feature_align

SIZE = (2, 3)
UPRIGHT = [[1, 1.3, 2.1, 9.2, 8.9], [0, -21.3, -3.4, 37.9, 14.1], [1, 6.7, 4.9, 7.2, 5.3]]
ROTATED = [[1, 5.3, 4.1, 9.1, 4.9, 0.4], [0, 12.2, 1.3, 61.3, 3.6, -8.1], [0, 4, 4, 0.6, 1.1, 2]]
CURVED = [[1, 1.3, 2.1, 3.2, 0.7, 7.1, 1.6, 11.4, 7.3, 10.1, 9.2, 6.9, 8.3, 3.4, 7.7, 0.6, 9.8]]
LAYERS = {
    "align": (RoIAlign(SIZE, 0.5), UPRIGHT),
    "align_max": (RoIAlign(SIZE, 0.5, pool_mode="max"), UPRIGHT),
    "align_fixed": (RoIAlign(SIZE, 0.5, 2, aligned=False), UPRIGHT),
    "simple": (SimpleRoIAlign(SIZE, 0.5), UPRIGHT),
    "pool": (RoIPool(SIZE, 0.5), UPRIGHT),
    "precise": (PrRoIPool(SIZE, 0.5), UPRIGHT),
    "deform": (DeformRoIPool(SIZE, 0.5), UPRIGHT),
    "rotated": (RoIAlignRotated(SIZE, 0.5), ROTATED),
    "invariant": (RiRoIAlignRotated(SIZE, 0.5, num_orientations=4), ROTATED),
    "bezier": (BezierAlign(SIZE, 0.5, 0), CURVED),
}
every_layer = pytest.mark.parametrize(("layer", "rows"), LAYERS.values(), ids=LAYERS)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.fixture
def maps():
    return torch.randn(2, 4, 5, 6, dtype=torch.float64, requires_grad=True)


def at(image, y, x):
    """A pixel's weight falls from 1 to 0 over the distance to the next."""
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return image.new_zeros(len(image))
    down, across = (
        double([max(0, 1 - abs(min(max(place, 0), side - 1) - pixel)) for pixel in range(side)])
        for place, side in ((y, height), (x, width))
    )
    return image @ across @ down


def grid(start, side, ratio):
    count = ratio or math.ceil(side)
    return [start + side * (i + 0.5) / count for i in range(count)]


def by_bin(rows, value):
    bins = [value(int(row[0]), row[1:], i, j) for row in rows for i in range(2) for j in range(3)]
    return torch.stack(bins).view(len(rows), *SIZE, -1).permute(0, 3, 1, 2)


def assert_same_with_gradient(actual, expected, maps):
    assert_close(actual, expected)
    grad = torch.randn_like(actual)
    assert_close(*[torch.autograd.grad(y, maps, grad)[0] for y in (actual, expected)])


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (0, False), (2, True)])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_matches_a_loop(maps, ratio, mode, aligned, backend):
    def value(image, box, i, j):
        left, top, right, bottom = (v / 2 - 0.5 * aligned for v in box)
        h, w = max(bottom - top, 1 - aligned) / 2, max(right - left, 1 - aligned) / 3
        places = itertools.product(grid(top + i * h, h, ratio), grid(left + j * w, w, ratio))
        values = torch.stack([at(maps[image], y, x) for y, x in places])
        return values.mean(0) if mode == "avg" else values.max(0).values

    actual = roi_align(maps, double(UPRIGHT), SIZE, 0.5, ratio, mode, aligned)
    assert_same_with_gradient(actual, by_bin(UPRIGHT, value), maps)


@pytest.mark.parametrize(("ratio", "aligned", "clockwise"), [(0, True, False), (2, False, True)])
def test_rotated_roi_align_matches_a_loop(maps, ratio, aligned, clockwise, backend):
    def value(image, box, i, j):
        x, y, w, h = (v / 2 for v in box[:4])
        w, h = max(w, 1 - aligned), max(h, 1 - aligned)
        turn = complex(math.cos(box[4]), math.sin(box[4]) * (1 if clockwise else -1))
        places = [
            complex(u, v) * turn + complex(x, y) - (0.5 + 0.5j) * aligned
            for v in grid(h * (i / 2 - 0.5), h / 2, ratio)
            for u in grid(w * (j / 3 - 0.5), w / 3, ratio)
        ]
        return torch.stack([at(maps[image], z.imag, z.real) for z in places]).mean(0)

    actual = roi_align_rotated(maps, double(ROTATED), SIZE, 0.5, ratio, aligned, clockwise)
    assert_same_with_gradient(actual, by_bin(ROTATED, value), maps)


@pytest.mark.parametrize("quarters", [1, 2.25, -0.5, -9])
def test_orientations_turn_with_the_roi(maps, quarters, backend):
    rois = double([[1, 3, 2, 4.1, 3.3, quarters * math.pi / 2 + 1e-12]])
    plain = roi_align_rotated(maps, rois, SIZE, 1, 2, aligned=False)
    whole, part = divmod(quarters, 1)
    expected = plain.roll(int(whole), 1).lerp(plain.roll(int(whole) - 1, 1), float(part))
    assert_same_with_gradient(riroi_align_rotated(maps, rois, SIZE, 1, 2, 4), expected, maps)


def test_roi_pool_matches_slices(maps, backend):
    def value(image, box, i, j):
        left, top, right, bottom = box[0] / 2, box[1] / 2, (box[2] + 1) / 2, (box[3] + 1) / 2
        ys, xs = (
            slice(max(0, math.floor(low + k * side)), max(0, math.ceil(low + (k + 1) * side)))
            for low, side, k in ((top, (bottom - top) / 2, i), (left, (right - left) / 3, j))
        )
        pixels = maps[image, :, ys, xs]
        return pixels.amax((1, 2)) if pixels.numel() else maps.new_zeros(4)

    assert_same_with_gradient(
        roi_pool(maps, double(UPRIGHT), SIZE, 0.5), by_bin(UPRIGHT, value), maps
    )


def test_the_first_of_equal_pixels_gets_the_gradient(backend):
    x = torch.ones(1, 1, 2, 2, requires_grad=True)
    roi_pool(x, torch.tensor([[0.0, 0, 0, 1, 1]]), 1).backward()
    assert x.grad.flatten().tolist() == [1, 0, 0, 0]


def test_precise_pooling_is_the_integral(maps, backend):
    def pieces(low, side, size):
        # The midpoint rule is exact between two pixels, where the map is linear.
        cuts = double([low, *range(math.ceil(low), math.ceil(low + side)), low + side])
        middles = (cuts[1:] + cuts[:-1]) / 2
        return cuts.diff() / side @ (1 - (middles[:, None] - torch.arange(size)).abs()).relu()

    def value(image, box, i, j):
        left, top, right, bottom = (v / 2 for v in box)
        h, w = (bottom - top) / 2, (right - left) / 3
        return maps[image] @ pieces(left + j * w, w, 6) @ pieces(top + i * h, h, 5)

    rois = double(UPRIGHT)
    assert_same_with_gradient(prroi_pool(maps, rois, SIZE, 0.5), by_bin(UPRIGHT, value), maps)
    assert torch.autograd.gradcheck(
        lambda boxes: prroi_pool(maps, torch.cat([rois[:, :1], boxes], 1), SIZE, 0.5),
        rois[:, 1:].clone().requires_grad_(),
        fast_mode=True,
    )


def test_each_deformed_bin_is_that_of_a_moved_roi(maps, backend):
    rois, offset = double(UPRIGHT), torch.randn(3, 2, *SIZE, dtype=torch.float64)
    actual = deform_roi_pool(maps, rois, offset, SIZE, 0.5, gamma=0.2)
    for i, j in itertools.product(range(2), range(3)):
        moved = rois.clone()
        moved[:, 1:] += (0.2 * offset[:, :, i, j] * (rois[:, 3:] - rois[:, 1:3])).repeat(1, 2)
        assert_close(actual[..., i, j], roi_align(maps, moved, SIZE, 0.5)[..., i, j])
    assert torch.autograd.gradcheck(
        lambda offset: deform_roi_pool(maps, rois, offset, SIZE, 0.5),
        offset.requires_grad_(),
        fast_mode=True,
    )


@pytest.mark.parametrize(
    ("pack", "share", "heads"),
    [(DeformRoIPoolPack, 1, []), (ModulatedDeformRoIPoolPack, 0.5, ["mask_fc.0", "mask_fc.2"])],
)
def test_packs_start_as_roi_align(maps, pack, share, heads, backend):
    layer, rois = pack(SIZE, 4, 8, 0.5).double(), double(UPRIGHT)
    heads = ["offset_fc.0", "offset_fc.2", "offset_fc.4", *heads]
    assert list(layer.state_dict()) == [f"{h}.{p}" for h in heads for p in ("weight", "bias")]
    assert_close(layer(maps, rois), share * roi_align(maps, rois, SIZE, 0.5))
    assert layer(maps, rois[:0]).shape == (0, 4, *SIZE)


def test_bezier_align_matches_a_loop(maps, backend):
    def along(points, u):
        while len(points) > 1:
            points = [a + (b - a) * u for a, b in itertools.pairwise(points)]
        return points[0]

    def value(image, curve, i, j):
        points = [complex(x, y) / 2 for x, y in zip(curve[::2], curve[1::2], strict=True)]
        z = along([along(points[:4], j / 3), along(points[4:], 1 - j / 3)], i / 2) - 0.5 - 0.5j
        chords = points[3] - points[0], points[7] - points[4]
        h, w = max(abs(c.imag) for c in chords) / 2, max(abs(c.real) for c in chords) / 3
        places = itertools.product(grid(z.imag - h / 2, h, 0), grid(z.real - w / 2, w, 0))
        return torch.stack([at(maps[image], y, x) for y, x in places]).mean(0)

    assert_same_with_gradient(
        bezier_align(maps, double(CURVED), SIZE, 0.5), by_bin(CURVED, value), maps
    )


def test_border_align_matches_a_loop(backend):
    maps = torch.randn(2, 8, 5, 6, dtype=torch.float64, requires_grad=True)
    boxes = double([[[0.3, 0.6, 4.2, 3.1]], [[-2.2, 1.4, 3.3, 4.6]]])
    sides = []
    for image, (left, top, right, bottom) in zip(maps, boxes[:, 0].tolist(), strict=True):
        xs, ys = (
            [a + (b - a) * i / 3 for i in range(4)] for a, b in ((left, right), (top, bottom))
        )
        lines = ([top], xs), (ys, [left]), ([bottom], xs), (ys, [right])
        for part, line in zip(image.chunk(4), lines, strict=True):
            sides.append(torch.stack([at(part, *p) for p in itertools.product(*line)]).amax(0))
    expected = torch.stack(sides).view(2, 1, 4, 2).permute(0, 3, 1, 2)
    assert_same_with_gradient(BorderAlign(3)(maps, boxes), expected, maps)


def test_border_align_in_chunks_changes_nothing(maps, backend, monkeypatch):
    boxes = 7 * torch.rand(2, 5, 4, dtype=torch.float64) - 1
    expected = border_align(maps, boxes, 3)
    monkeypatch.setattr(box_features, "_VALUES", 1024)
    assert_same_with_gradient(border_align(maps, boxes, 3), expected, maps)


@pytest.mark.parametrize("points", [1, 5])
def test_rotated_feature_align_matches_a_loop(points, backend):
    maps = torch.randn(2, 2, 2, 3, dtype=torch.float64, requires_grad=True)
    boxes, added = torch.rand(2, 2, 3, 5, dtype=torch.float64) * 4, []
    for index, (y, x, w, h, angle) in enumerate(boxes.view(-1, 5).tolist()):
        corners = [0, *[complex(u, v) / 2 for u in (w, -w) for v in (h, -h)]][:points]
        turn = complex(math.cos(angle), math.sin(angle))
        places = [(complex(x, y) + corner * turn) / 2 for corner in corners]
        added.append(sum(at(maps[index // 6], z.imag, z.real) for z in places))
    expected = maps + torch.stack(added).view(2, 2, 3, 2).permute(0, 3, 1, 2)
    assert_same_with_gradient(rotated_feature_align(maps, boxes, 0.5, points), expected, maps)


@pytest.mark.parametrize("aligned", [True, False])
def test_simple_roi_align_samples_points_in_the_order_of_the_rois(maps, aligned, backend):
    rois = double(UPRIGHT)
    centres = double([[(j + 0.5) / 3, (i + 0.5) / 2] for i in range(2) for j in range(3)])
    points = rel_roi_point_to_rel_img_point(rois, centres.expand(3, 6, 2), maps, 0.5)
    expected = point_sample(maps[[1, 0, 1]], points, not aligned).unflatten(2, SIZE)
    assert_same_with_gradient(SimpleRoIAlign(SIZE, 0.5, aligned)(maps, rois), expected, maps)


def test_points_worked_by_hand():
    rois, points = torch.tensor([[2.0, 4, 10, 8]]), torch.tensor([[[0.25, 0.5]]])
    assert rel_roi_point_to_rel_img_point(rois, points, (6, 8), 0.5).tolist() == [[[0.25, 0.5]]]
    x = torch.arange(8.0).view(1, 2, 2, 2)
    assert point_sample(x, points).tolist() == [[[1], [5]]]
    assert point_sample(x, points * math.nan).tolist() == [[[0], [0]]]
    assert point_sample(x, points[:, :0]).shape == (1, 2, 0)


def test_point_sample_does_not_round_points_to_the_maps_dtype():
    x, points = torch.randn(1, 2, 3, 200).bfloat16(), torch.rand(1, 4, 5, 2)
    expected = grid_sample(x.float(), 2 * points - 1, padding_mode="border", align_corners=False)
    assert torch.equal(point_sample(x, points, padding_mode="border"), expected.bfloat16())
    with torch.autocast("cpu"):
        assert torch.equal(point_sample(x, points, padding_mode="border"), expected)


@every_layer
def test_strides_and_mixed_precision_change_nothing(layer, rows, backend):
    x, rois = torch.randn(2, 4, 5, 6).half(), torch.tensor(rows)
    expected = layer(x.float(), rois).half()
    with torch.autocast("cpu"):
        actual = layer(x.contiguous(memory_format=torch.channels_last), rois.T.contiguous().T)
    assert torch.equal(actual, expected)
    assert actual.is_contiguous()


@every_layer
def test_wild_rois_stay_finite_and_leave_the_others_alone(layer, rows, backend):
    x, good = torch.randn(2, 4, 5, 6, requires_grad=True), torch.tensor(rows[:1])
    wild = [good, good * 0, -good]
    for value in (math.nan, math.inf, -math.inf, 1e30, -3e9, 1e5):
        wild += [good.index_fill(1, torch.tensor(c), value) for c in ([1], [3, 4], [-1])]
    rois = torch.cat(wild)
    rois[:, 0] = 1
    result = layer(x, rois)
    result.sum().backward()
    assert result.isfinite().all()
    assert x.grad.isfinite().all()
    assert_close(result[:1], layer(x, good))


@every_layer
def test_empty_inputs(maps, layer, rows, backend):
    rois = double(rows)
    assert layer(maps[:0], rois[:0]).shape == (0, 4, *SIZE)
    assert layer(maps[:, :0], rois).shape == (len(rows), 0, *SIZE)
    assert not layer(maps[:, :, :0], rois).any()
    assert not torch.autograd.grad(layer(maps, rois[:0]).sum(), maps)[0].any()


@every_layer
def test_chunks_and_the_accelerators_path_change_nothing(maps, layer, rows, backend, monkeypatch):
    expected = layer(maps, double(rows))
    monkeypatch.setattr(_roi_bins, "_CELLS", 20)
    monkeypatch.setattr(_row_sums, "_STEP", 64)
    monkeypatch.setattr(_row_sums, "_WITH_FUSED_BAGS", None)
    monkeypatch.setattr(_segments, "_WITHOUT_SCATTER_REDUCE", "cpu")
    assert_same_with_gradient(layer(maps, double(rows)), expected, maps)


def test_roi_pool_under_vmap(maps, backend):
    pool, stacked = partial(RoIPool(SIZE, 0.5), rois=double(UPRIGHT)), torch.stack([maps, -maps])
    assert_close(torch.func.vmap(pool)(stacked), torch.stack([pool(maps), pool(-maps)]))


def test_a_fixed_sampling_ratio_can_be_traced(maps):
    layer, rois = RoIAlignRotated(SIZE, 0.5, 2), double(ROTATED)
    traced = torch.jit.trace(layer, (maps, rois), check_trace=False)
    assert_close(traced(-maps, rois), layer(-maps, rois))


@every_layer
def test_bad_rois_are_named(maps, layer, rows):
    rois = double(rows)
    for image in (2, -1, math.nan):
        rois[-1, 0] = image
        with pytest.raises(ValueError, match=rf"(rois|beziers)\[{len(rows) - 1}\] names image"):
            layer(maps, rois)
    with pytest.raises(ValueError, match=r"(rois|beziers) must have shape"):
        layer(maps, rois[:, 1:])
    with pytest.raises(TypeError, match=r"(input|features) must have dtype"):
        layer(maps.long(), rois)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("pool_mode", lambda x, rois: roi_align(x, rois, 2, pool_mode="sum")),
        ("output_size", lambda x, rois: roi_pool(x, rois, (2, 0))),
        ("offset", lambda x, rois: deform_roi_pool(x, rois, x, 2)),
        ("num_orientations", lambda x, _: riroi_align_rotated(x, double(ROTATED), 2, 1)),
        ("input", lambda x, rois: border_align(x[:, :3], x.new_ones(2, 1, 4), 2)),
        ("pool_size", lambda x, rois: border_align(x, x.new_ones(2, 1, 4), 0)),
        ("best_rbboxes", lambda x, rois: rotated_feature_align(x, rois)),
        ("points", lambda x, rois: rotated_feature_align(x, x.new_ones(60, 5), points=2)),
        ("points", lambda x, rois: point_sample(x, rois)),
    ],
)
def test_other_bad_arguments_are_named(maps, name, call):
    with pytest.raises(ValueError, match=f"^{name} must"):
        call(maps, double(UPRIGHT))


@pytest.mark.parametrize("layer", [RoIAlign, RoIAlignRotated])
def test_old_keywords(layer):
    with pytest.warns(DeprecationWarning, match="is now"):
        made = layer(out_size=7, spatial_scale=1, sample_num=2)
    assert (made.output_size, made.sampling_ratio) == ((7, 7), 2)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_many_channels_are_pooled_as_each_is_alone(mode, backend):
    x, rois = torch.randn(2, 19, 5, 6, requires_grad=True), torch.tensor(UPRIGHT)
    alone = [roi_align(channel, rois, SIZE, 0.5, 0, mode) for channel in x.split(1, 1)]
    assert_same_with_gradient(roi_align(x, rois, SIZE, 0.5, 0, mode), torch.cat(alone, 1), x)
