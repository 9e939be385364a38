import pytest
import torch

# Transformer Engine's own tolerances, for values near 1.
RELATIVE = {
    torch.float32: 1.3e-6,
    torch.float16: 1e-3,
    torch.bfloat16: 1.6e-2,
    torch.float64: 1e-12,
}


@pytest.fixture(params=list(RELATIVE), ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def compare():
    """Checks `ours(*inputs)` and its gradients against `formula` in float64 on the same values."""

    def compare(ours, formula, *inputs):
        wide = [tensor.detach().double().requires_grad_() for tensor in inputs]
        actual, expected = ours(*inputs), formula(*wide)
        incoming = torch.randn_like(actual)
        grads = torch.autograd.grad(actual, inputs, incoming)
        wanted = torch.autograd.grad(expected, wide, incoming.double())
        for got, want in zip((actual, *grads), (expected, *wanted), strict=True):
            scale = max(want.abs().max().item(), 1) if want.numel() else 1
            floor = scale * (1e-12 if got.dtype == torch.float64 else 1e-5)
            torch.testing.assert_close(got.double(), want, rtol=RELATIVE[got.dtype], atol=floor)
        return actual

    return compare
