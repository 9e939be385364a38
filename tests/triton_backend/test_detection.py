"""The detectors' kernels, beyond one tile and on boxes and offsets that are not finite."""

from math import inf, nan

import pytest
import torch

import compat
from compat._ops.sampling.deform_conv import deform_conv
from compat._ops.sampling.rois import roi_align

pytestmark = pytest.mark.only_backend("triton")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def learning(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("max", 0), ("avg", 1)])
def test_roi_align_of_wild_boxes(agrees, mode, ratio):
    rois = [[1, -7, 0.3, 9, 2.5], [0, nan, 0, 2, 2], [0, 0, 0, 2, inf], [1, 2, 2, 1, 1]]
    rois = torch.tensor([*rois, [0, 0, 0, 1e30, 1], [1, 1e30, -1e30, 1e30, -1e30]])
    agrees(lambda *a: roi_align(*a, (2, 2), 1, ratio, mode, True), learning(2, 2, 3, 2), rois)


def test_roi_align_over_several_tiles(agrees):
    rois = torch.tensor([[1, 0.3, 0.6, 4.2, 3.1]])
    agrees(lambda *a: roi_align(*a, (3, 6), 1, 0, "avg", False), learning(2, 35, 4, 5), rois)


@pytest.mark.parametrize("learns", [True, False])
def test_deform_conv_of_wild_offsets_over_several_tiles(agrees, learns):
    offset = torch.randn(2, 8, 2, 2)
    offset.view(-1)[:40:8] = torch.tensor([nan, inf, -inf, 1e30, -3e9])
    x = torch.randn(2, 132, 3, 3, requires_grad=learns)
    inputs = x, offset.requires_grad_(), learning(2, 4, 2, 2), learning(2, 132, 1, 2)
    agrees(lambda *a: deform_conv(*a, None, (2, 1), 0, 1, 1, 2), *inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: roi_align(x, x.new_tensor([[0, 0, 0, 1, 1]]), 1, 1, 1, "avg", True),
        lambda x: deform_conv(x, x, None, x, None, 1, 0, 1, 1, 1),
    ],
)
def test_atomics_are_refused_under_deterministic_algorithms(device, request, function):
    x = torch.ones(1, 2, 1, 1, device=device, requires_grad=True)
    earlier = function(x)
    request.getfixturevalue("deterministic")
    function(x.detach())
    with pytest.raises(compat.BackendError, match="atomics"):
        function(x)
    with pytest.raises(RuntimeError, match="before the forward"):
        earlier.sum().backward()
