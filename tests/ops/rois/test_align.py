"""Each kind of RoI align, against plain loops in float64."""

import itertools
import math

import pytest
import torch
from torch.nn.functional import grid_sample
from torch.testing import assert_close

from compat.mmcv.ops.bezier_align import bezier_align
from compat.mmcv.ops.deform_roi_pool import deform_roi_pool
from compat.mmcv.ops.point_sample import (
    SimpleRoIAlign,
    point_sample,
    rel_roi_point_to_rel_img_point,
)
from compat.mmcv.ops.riroi_align_rotated import riroi_align_rotated
from compat.mmcv.ops.roi_align import roi_align
from compat.mmcv.ops.roi_align_rotated import roi_align_rotated

from .helpers import CURVED, ROTATED, SIZE, UPRIGHT, assert_same_with_gradient, at, by_bin, double


def grid(start, side, ratio):
    count = ratio or math.ceil(side)
    return [start + side * (i + 0.5) / count for i in range(count)]


@pytest.mark.verifies("roi_align")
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


@pytest.mark.verifies("roi_align_rotated")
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


@pytest.mark.verifies("bezier_align")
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


@pytest.mark.parametrize("aligned", [True, False])
def test_simple_roi_align_samples_points_in_the_order_of_the_rois(maps, aligned, backend):
    rois = double(UPRIGHT)
    centres = double([[(j + 0.5) / 3, (i + 0.5) / 2] for i in range(2) for j in range(3)])
    points = rel_roi_point_to_rel_img_point(rois, centres.expand(3, 6, 2), maps, 0.5)
    expected = point_sample(maps[[1, 0, 1]], points, not aligned).unflatten(2, SIZE)
    assert_same_with_gradient(SimpleRoIAlign(SIZE, 0.5, aligned)(maps, rois), expected, maps)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_many_channels_are_pooled_as_each_is_alone(mode, backend):
    x, rois = torch.randn(2, 19, 5, 6, requires_grad=True), torch.tensor(UPRIGHT)
    alone = [roi_align(channel, rois, SIZE, 0.5, 0, mode) for channel in x.split(1, 1)]
    assert_same_with_gradient(roi_align(x, rois, SIZE, 0.5, 0, mode), torch.cat(alone, 1), x)


@pytest.mark.verifies("deform_roi_pool")
def test_deformed_bins_match_a_loop(maps, backend):
    offset = torch.randn(3, 2, *SIZE, dtype=torch.float64)

    def value(image, box, i, j):
        left, top, right, bottom = (v / 2 - 0.5 for v in box)
        across, down = (0.2 * offset[UPRIGHT.index([image, *box]), :, i, j]).tolist()
        h, w = (bottom - top) / 2, (right - left) / 3
        ys, xs = grid(top + (i + 2 * down) * h, h, 0), grid(left + (j + 3 * across) * w, w, 0)
        return torch.stack([at(maps[image], y, x) for y in ys for x in xs]).mean(0)

    actual = deform_roi_pool(maps, double(UPRIGHT), offset, SIZE, 0.5, gamma=0.2)
    assert_same_with_gradient(actual, by_bin(UPRIGHT, value), maps)


@pytest.mark.verifies("riroi_align_rotated")
@pytest.mark.parametrize("orientations", [2, 4])
def test_rotation_invariant_roi_align_matches_a_loop(maps, orientations, backend):
    def value(image, box, i, j):
        x, y, w, h = (v / 2 for v in box[:4])
        w, h, turn = max(w, 1), max(h, 1), complex(math.cos(box[4]), -math.sin(box[4]))
        places = [
            complex(u, v) * turn + complex(x, y)
            for v in grid(h * (i / 2 - 0.5), h / 2, 2)
            for u in grid(w * (j / 3 - 0.5), w / 3, 2)
        ]
        plain = torch.stack([at(maps[image], z.imag, z.real) for z in places]).mean(0)
        steps, part = divmod(box[4] * orientations / math.tau, 1)
        near, far = (plain.view(-1, orientations).roll(int(steps) - k, 1) for k in (0, 1))
        return ((1 - part) * near + part * far).flatten()

    actual = riroi_align_rotated(maps, double(ROTATED), SIZE, 0.5, 2, orientations)
    assert_same_with_gradient(actual, by_bin(ROTATED, value), maps)


@pytest.mark.verifies("simple_roi_align")
@pytest.mark.parametrize("aligned", [True, False])
def test_simple_roi_align_is_grid_sample_at_the_centres_of_the_bins(maps, aligned, backend):
    def value(image, box, i, j):
        left, top, right, bottom = (v / 2 for v in box)
        x, y = left + (right - left) * (j + 0.5) / 3, top + (bottom - top) * (i + 0.5) / 2
        place = double([[[[2 * x / 6 - 1, 2 * y / 5 - 1]]]])
        return grid_sample(maps[[image]], place, align_corners=not aligned).flatten()

    actual = SimpleRoIAlign(SIZE, 0.5, aligned)(maps, double(UPRIGHT))
    assert_same_with_gradient(actual, by_bin(UPRIGHT, value), maps)
