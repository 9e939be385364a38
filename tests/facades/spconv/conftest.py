import pytest
import torch

import compat.spconv.pytorch as spconv


@pytest.fixture(scope="session")
def tensor():
    """Makes a float32 sparse tensor from lists."""

    def make(features, indices, shape, batch_size=1):
        features = torch.tensor(features, dtype=torch.float32, requires_grad=True)
        indices = torch.tensor(indices, dtype=torch.int32)
        return spconv.SparseConvTensor(features, indices, shape, batch_size)

    return make


@pytest.fixture(scope="session")
def cloud():
    """Makes signed features at distinct random sites, in no order."""

    def make(rows=60, shape=(7, 9, 8), channels=3, batch_size=2, dtype=torch.float32):
        extent = torch.Size([batch_size, *shape])
        cells = torch.randperm(extent.numel())[:rows]
        indices = torch.stack(torch.unravel_index(cells, extent), 1).int()
        features = torch.randn(len(cells), channels, dtype=dtype, requires_grad=True)
        return spconv.SparseConvTensor(features, indices, shape, batch_size)

    return make


@pytest.fixture(scope="session")
def weighted():
    """Gives a layer these weights, in memory order."""

    def fill(layer, values):
        with torch.no_grad():
            layer.weight.view(-1).copy_(torch.as_tensor(values))
        return layer

    return fill


@pytest.fixture(scope="session")
def unet():
    """Builds a small U-Net from a library's layers. It uses every kind of convolution."""

    def build(sp):
        return sp.SparseSequential(
            sp.SubMConv3d(3, 6, 3, indice_key="fine"),
            torch.nn.BatchNorm1d(6),
            torch.nn.Tanh(),
            sp.SparseConv3d(6, 8, 3, 2, 1, indice_key="down", record_voxel_count=True),
            sp.SubMConv3d(8, 8, (3, 1, 5), dilation=(2, 1, 1), bias=False),
            sp.SparseMaxPool3d(2, indice_key="pool"),
            sp.SubMConv3d(8, 5, 1, padding=1),
            sp.SparseInverseConv3d(5, 7, 2, "pool"),
            sp.SparseInverseConv3d(7, 6, 3, "down"),
            sp.SubMConv3d(6, 4, 3, indice_key="fine"),
            sp.SparseConvTranspose3d(4, 2, 3, 2, 1),
        )

    return build


@pytest.fixture
def real(monkeypatch):
    """The real `spconv.pytorch`, patched so that backward runs without CUDA."""
    import spconv.pytorch
    import spconv.pytorch.utils

    monkeypatch.setattr(spconv.pytorch.ops, "get_current_stream", lambda: 0)
    return spconv.pytorch
