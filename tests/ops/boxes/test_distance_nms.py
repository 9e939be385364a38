import cmath
import math

import pytest
import torch

from compat._ops.boxes import distance_nms
from compat.mx_driving import nms3d_on_sight, nms_rotated_dist


@pytest.fixture(autouse=True)
def _in_small_blocks(monkeypatch):
    monkeypatch.setattr(distance_nms, "_BLOCK", 16)


def greedy(boxes, scores, suppresses):
    kept, boxes = [], boxes.tolist()
    for row in sorted(range(len(boxes)), key=lambda row: -scores[row]):
        if not any(suppresses(boxes[each], boxes[row]) for each in kept):
            kept.append(row)
    return kept


@pytest.mark.parametrize(("count", "threshold"), [(90, 0.7), (90, -2), (9, 11), (0, 1)])
def test_on_sight(count, threshold):
    def hides(a, b):
        near, far = sorted([complex(*a[:2]), complex(*b[:2])], key=abs)
        between = cmath.phase(near / far)
        is_beside = min(abs(cmath.phase(near)), abs(cmath.phase(far))) > math.pi / 3
        is_alike = abs(near - far) < 5 and abs(a[6] - b[6]) < math.pi / 6
        counts = is_beside and is_alike and abs(between) < math.pi / 2
        return (abs(near * math.sin(between)) if counts else 10) < abs(threshold)

    boxes, scores = torch.randn(count, 7) * torch.tensor([5] * 6 + [0.4]), torch.randn(count)
    kept = nms3d_on_sight(boxes, scores, threshold).tolist()
    assert kept == greedy(boxes, scores, hides)
    assert len(kept) < count or not count


@pytest.mark.parametrize("threshold", [0.2, 0.5])
def test_by_projection(threshold):
    def reaches(a, b):
        offset = complex(a[0] - b[0], a[1] - b[1]) * cmath.rect(1, a[4])
        return threshold < 0.5 and abs(offset.real) <= a[2] and abs(offset.imag) <= a[3]

    boxes, scores = torch.randn(70, 5) * 3, torch.randn(70)
    boxes[:, 2:4] = torch.rand(70, 2) * torch.tensor([3, 1])
    assert nms_rotated_dist(boxes, scores, threshold).tolist() == greedy(boxes, scores, reaches)


def test_bad_input():
    with pytest.raises(ValueError, match="NaN"):
        nms3d_on_sight(torch.ones(2, 7), torch.ones(2), math.nan)
    with pytest.raises(ValueError, match="scores"):
        nms_rotated_dist(torch.ones(2, 5), torch.ones(3), 0.2)
