"""A sparse tensor carries its checked sites on, and edits of its indices still count."""

import copy

import pytest
import torch

import compat.spconv.pytorch as spconv
from compat.mmcv import ops as mmcv

pytestmark = pytest.mark.filterwarnings("ignore::compat.FallbackWarning")


def shift_in_place(x):
    x.indices[:, 1] = (x.indices[:, 1] + 1) % x.spatial_shape[0]
    return x


def repeat_a_site(x):
    x.indices[1] = x.indices[0]
    return x


def replace_the_indices(x):
    x.indices = x.indices.flip(0)
    return x


def enlarge_the_grid(x):
    x.spatial_shape = [size + 2 for size in x.spatial_shape]
    return x


def copy_and_shift(x):
    return shift_in_place(copy.deepcopy(x))


EDITS = [shift_in_place, repeat_a_site, replace_the_indices, enlarge_the_grid, copy_and_shift]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("library", [spconv, mmcv])
@pytest.mark.parametrize("edit", EDITS)
def test_the_next_layer_sees_an_edit(device, edit, library, mode):
    first, second = library.SparseConv3d(2, 3, 3, 2, 1), library.SubMConv3d(3, 2, 3)
    cells = torch.unravel_index(torch.randperm(2 * 8**3)[:60], (2, 8, 8, 8))
    features, indices = torch.randn(60, 2), torch.stack(cells, 1).int()

    def run(place, rebuild):
        layers = [copy.deepcopy(layer).to(place) for layer in (first, second)]
        with mode():
            x = library.SparseConvTensor(features.to(place), indices.to(place), [8] * 3, 2)
            x = edit(layers[0](x))
            if rebuild:
                x = library.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, 2)
            return layers[1](x).dense().cpu()

    torch.testing.assert_close(run(device, False), run("cpu", True), rtol=1e-4, atol=1e-4)
