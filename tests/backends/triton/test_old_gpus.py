"""Which kernels a GPU below compute capability 8.0 gets."""

from types import SimpleNamespace

import pytest
import torch

from compat.backends.triton import _limits
from compat.backends.triton.sparse import conv as sparse_conv

pytestmark = pytest.mark.only_backend("triton")

ON_A_GPU = SimpleNamespace(is_cuda=True, get_device=lambda: 0, dtype=torch.float32)


@pytest.mark.parametrize(
    ("capability", "triton", "reasons"),
    [
        ((7, 5), (3, 6), []),
        ((7, 5), (3, 2), ["it needs compute capability 8.0, not 7.5"]),
        ((7, 0), (3, 6), ["it needs compute capability 7.5, not 7.0"]),
        ((8, 0), (3, 2), []),
    ],
)
def test_a_t4_is_served_by_a_recent_triton(backend, monkeypatch, capability, triton, reasons):
    monkeypatch.setattr(_limits, "_capability", lambda _: capability)
    monkeypatch.setattr(_limits, "triton_version", lambda: triton)
    assert list(_limits.cannot_run_or_round(ON_A_GPU)) == reasons


def test_a_t4_gets_no_sparse_convolution(backend, monkeypatch):
    monkeypatch.setattr(_limits, "_capability", lambda _: (7, 5))
    declines = sparse_conv.backend.kernels["sparse_conv"].declines
    reasons = iter(declines(ON_A_GPU, None, None, None, False))
    assert next(reasons) == "it needs compute capability 8.0, not 7.5"
