"""Dynamic scatter, against a plain loop and hand-worked cases."""

import pytest
import torch

from compat.mmcv import _ext_voxels as ext
from compat.mmcv.ops.scatter_points import DynamicScatter, dynamic_scatter

from ..voxels.helpers import RANGE, SIZE


@pytest.mark.verifies("dynamic_scatter")
@pytest.mark.parametrize("axes", [3, 4])
@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
def test_scatter_matches_a_loop_over_cells(reduction, axes, backend):
    feats = torch.randint(-3, 1, (80, 3)).double().requires_grad_()
    coors = torch.randint(-1, 2, (80, axes), dtype=torch.int32)
    cells = sorted({tuple(row) for row in coors.tolist() if min(row) >= 0})
    groups = [feats[(coors == torch.tensor(cell)).all(1)] for cell in cells]
    reduced = [getattr(group, reduction)(0) for group in groups]
    expected = torch.stack([row.values if reduction == "max" else row for row in reduced])
    grad = torch.randn_like(expected)
    (expected_grad,) = torch.autograd.grad(expected, feats, grad)

    actual, actual_cells = dynamic_scatter(feats, coors, reduction)
    assert list(map(tuple, actual_cells.tolist())) == cells
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, feats, grad)[0], expected_grad)
    if reduction != "sum":
        layer = DynamicScatter(SIZE, RANGE, average_points=reduction == "mean")
        torch.testing.assert_close(layer(feats, coors)[0], expected)

    out, _, voxels, counts = ext.dynamic_point_to_voxel_forward(feats, coors, reduction)
    assert counts.tolist() == [len(group) for group in groups]
    assert torch.equal(voxels < 0, (coors < 0).any(1))
    filled = torch.zeros_like(feats)
    with torch.no_grad():
        ext.dynamic_point_to_voxel_backward(filled, grad, feats, out, voxels, counts, reduction)
    torch.testing.assert_close(filled, expected_grad)


@pytest.mark.parametrize("rows", [0, 3])
def test_scatter_of_no_valid_point_is_empty(rows, backend):
    feats = torch.ones(rows, 2, requires_grad=True)
    out, cells = DynamicScatter(SIZE, RANGE, False)(feats, torch.full((rows, 4), -1).int())
    out.sum().backward()
    assert (out.shape, cells.shape, cells.dtype) == ((0, 2), (0, 4), torch.int32)
    assert not feats.grad.any()


def test_the_largest_may_be_nan_or_minus_infinity(backend):
    feats = torch.tensor([[1, -torch.inf], [torch.nan, -torch.inf]])
    out, _ = dynamic_scatter(feats, torch.zeros(2, 3).int())
    torch.testing.assert_close(out, feats[1:], equal_nan=True)
