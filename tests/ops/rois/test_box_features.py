"""Features sampled on boxes' borders and corners, against plain loops in float64."""

import itertools
import math

import pytest
import torch

from compat.backends.reference.rois import box_features
from compat.mmcv.ops.border_align import BorderAlign, border_align
from compat.mmcv.ops.rotated_feature_align import rotated_feature_align

from .helpers import assert_same_with_gradient, at, double


@pytest.mark.verifies("border_align")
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


@pytest.mark.verifies("rotated_feature_align")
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
