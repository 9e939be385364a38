"""Our kernels pass by torch's dispatcher only where nothing could tell."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from compat._ops.transformer.activation import activation

pytestmark = pytest.mark.only_backend("cpu")
X = torch.linspace(-3, 3, 12).view(3, 4)


def silu(x):
    return activation(x, "silu", False)


def test_a_lazily_negated_tensor_has_its_sign(backend):
    negated = torch.complex(X, X).conj().imag[:1, :1]
    assert negated.is_neg()
    assert negated.is_contiguous()
    torch.testing.assert_close(silu(negated), torch.nn.functional.silu(-X[:1, :1]))


def test_a_gradient_of_zeros_with_no_memory(backend):
    x = X.clone().requires_grad_()
    (grad,) = torch.autograd.grad(silu(x).sgn().sum(), x)
    assert grad.tolist() == torch.zeros(3, 4).tolist()


def test_a_batch_of_gradients(backend):
    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(torch.nn.functional.silu, X)
    torch.testing.assert_close(jacobian(silu, X, vectorize=True), expected)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "trace", [torch.jit._trace.trace, lambda function, x: make_fx(function)(x)]
)
def test_a_trace_holds_the_kernel_and_not_its_result(backend, trace):
    torch.testing.assert_close(trace(silu, X)(2 * X), torch.nn.functional.silu(2 * X))
