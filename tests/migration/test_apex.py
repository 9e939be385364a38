"""apex's extensions, against float64 formulas."""

import pytest
import torch
from torch.testing import assert_close

from compat._extensions.apex import fused_weight_gradient_mlp_cuda as wgrad
from compat._extensions.apex import scaled_masked_softmax_cuda as masked
from compat._extensions.apex import scaled_softmax_cuda as plain
from compat._extensions.apex import scaled_upper_triang_masked_softmax_cuda as causal

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@pytest.mark.parametrize("module", [plain, masked, causal])
def test_a_softmax_and_its_gradient(module, dtype):
    torch.manual_seed(0)
    scores, grad = torch.randn(2, 2, 3, 7, 7).to(dtype)
    mask, scale = torch.rand(2, 1, 7, 7) < 0.3, torch.tensor(1.5)
    mask[0, 0, 2] = True
    if module is causal:
        scores, grad, mask = scores[0], grad[0], torch.ones(7, 7).triu(1).bool()
    exact = scores.double().requires_grad_()
    weights = (1.5 * exact).exp() * (module is plain or ~mask)
    expected = weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)
    result = module.forward(scores, *[mask] * (module is masked), scale)
    assert_close(result, expected.to(dtype))
    (gradient,) = torch.autograd.grad(expected, exact, grad.double())
    error = module.backward(grad, result, scale) - gradient
    assert error.abs().max() < 2 * torch.finfo(dtype).eps * gradient.abs().max()


def test_the_weights_gradient_is_added(dtype):
    torch.manual_seed(0)
    x, grad, start = (torch.randn(each).to(dtype) for each in [(9, 2, 5), (9, 2, 3), (3, 5)])
    expected = start + torch.einsum("sbo,sbi->oi", grad.double(), x.double())
    wgrad.wgrad_gemm_accum_fp32(x, grad, total := start.float())
    assert_close(total, expected.float())
    wgrad.wgrad_gemm_accum_fp16(x, grad, start)
    assert_close(start, expected.to(dtype))
