import pytest
import torch


@pytest.fixture
def maps():
    return torch.randn(2, 4, 5, 6, dtype=torch.float64, requires_grad=True)
