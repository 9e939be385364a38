"""Overlaps of upright boxes, against hand-worked cases and a plain loop."""

import pytest
import torch

from compat.mmcv.ops.bbox import bbox_overlaps

from .helpers import rows

pytestmark = pytest.mark.usefixtures("backend")


def test_upright_modes_and_offset():
    a, b = rows((0, 0, 2, 2), (1, 1, 1, 1)), rows((1, 0, 5, 2), (1, 1, 1, 1))
    torch.testing.assert_close(bbox_overlaps(a, b), rows((0.2, 0), (0, 0)))
    assert bbox_overlaps(a, b, "iof", aligned=True).tolist() == [0.5, 0]
    torch.testing.assert_close(bbox_overlaps(a, b, aligned=True, offset=1), rows(6 / 18, 1))
    assert bbox_overlaps(torch.tensor([]), b).shape == (0, 2)


def test_a_box_that_touches_another_is_drawn_into_it():
    a = rows((0, 0, 1, 1)).requires_grad_()
    bbox_overlaps(a, rows((1, 0, 2, 1))).backward()
    assert a.grad.tolist() == [[0, 0, 0.5, 0]]  # The shared side is 1 long, and the union is 2.


@pytest.mark.only_backend("reference")
def test_forward_mode_draws_it_in_too():
    jacobian = torch.func.jacfwd(lambda a: bbox_overlaps(a, rows((1, 0, 2, 1))).sum())
    assert jacobian(rows((0, 0, 1, 1))).tolist() == [[0, 0, 0.5, 0]]


@pytest.mark.verifies("box_iou")
@pytest.mark.parametrize(("mode", "offset"), [("iou", 0), ("iou", 1), ("iof", 0)])
def test_values_and_gradients_match_a_loop(mode, offset):
    def boxes(count):
        low = 2 * torch.randn(count, 2, dtype=torch.float64)
        return torch.cat([low, low + 0.5 + 4 * torch.rand(count, 2)], 1).requires_grad_()

    def area(left, top, right, bottom):
        return (right - left + offset).relu() * (bottom - top + offset).relu()

    def overlap(a, b):
        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared / (area(*a) + area(*b) - shared if mode == "iou" else area(*a))

    first, second = boxes(7), boxes(5)
    expected = torch.stack([overlap(a, b) for a in first for b in second]).view(7, 5)
    assert 0 < expected.count_nonzero() < 35
    actual, grad = bbox_overlaps(first, second, mode, offset=offset), torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *[torch.autograd.grad(y, (first, second), grad) for y in (actual, expected)]
    )
