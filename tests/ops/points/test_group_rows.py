"""Grouping in stacked samples, as OpenPCDet calls it, against plain loops."""

import pytest
import torch

from compat._extensions.openpcdet import pointnet2_stack_cuda as stack
from compat._ops.points.group_rows import group_rows, ungroup_rows

from .helpers import leaf


@pytest.mark.verifies("group_rows", "ungroup_rows")
@pytest.mark.parametrize(("channels", "size"), [(1, 1), (3, 16), (35, 7)])
def test_grouping_and_its_gradient_match_a_loop(channels, size, backend):
    sizes, groups = torch.tensor([[6, 0, 3, 4], [5, 2, 0, 9]], dtype=torch.int32)
    samples = torch.arange(4).repeat_interleave(groups).tolist()
    idx = torch.stack([torch.randint(max(sizes[n], 1), (size,)) for n in samples]).int()
    (features, total), (out, grad) = (
        torch.randn(2, 13, channels),
        torch.randn(2, 16, channels, size),
    )
    expected, expected_total = torch.zeros_like(out), total.clone()
    for group, sample in enumerate(samples):
        for member in range(size if sizes[sample] else 0):
            row = sizes[:sample].sum() + idx[group, member]
            expected[group, :, member] = features[row]
            expected_total[row] += grad[group, :, member]
    stack.group_points_wrapper(4, 16, channels, size, features, sizes, idx, groups, out)
    stack.group_points_grad_wrapper(4, 16, channels, 13, size, grad, idx, groups, sizes, total)
    assert torch.equal(out, expected)
    torch.testing.assert_close(total, expected_total)


def test_they_have_second_derivatives(backend):
    rows = torch.tensor([[0, 2, -1], [2, 2, 1]])
    assert torch.autograd.gradgradcheck(lambda x: group_rows(x, rows).square(), leaf(4, 2))
    assert torch.autograd.gradgradcheck(lambda x: ungroup_rows(x, rows, 4).square(), leaf(2, 2, 3))
