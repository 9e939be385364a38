import pytest
import torch
from torch.testing import assert_close

from compat.mx_driving import hypot, npu_add_relu, npu_batch_matmul


@pytest.mark.parametrize(
    ("ours", "formula", "shapes"),
    [
        (npu_add_relu, lambda x, y: (x + y).clamp(min=0), [(3, 5), (3, 5)]),
        (hypot, lambda x, y: (x * x + y * y).sqrt(), [(3, 1), (5,)]),
        (npu_batch_matmul, torch.matmul, [(2, 1, 4, 4), (1, 3, 4, 1)]),
    ],
)
def test_values_and_gradients(ours, formula, shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with torch.autocast("cpu"):
        result = ours(*inputs)
    both = [(y, *torch.autograd.grad(y.sin().sum(), inputs)) for y in (result, formula(*inputs))]
    assert_close(*both)


def test_hypot_has_a_gradient_at_the_origin():
    x = torch.zeros(2, requires_grad=True)
    length = hypot(*x)
    assert (length.item(), torch.autograd.grad(length, x)[0].tolist()) == (0, [0, 0])


def test_a_product_with_several_columns_is_refused():
    with pytest.raises(ValueError, match="pts_extend"):
        npu_batch_matmul(torch.ones(4, 4), torch.ones(4, 4))
