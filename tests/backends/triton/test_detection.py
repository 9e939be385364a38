"""The detectors' kernels, beyond one tile and on boxes and offsets that are not finite."""

from math import inf, nan

import pytest
import torch

import compat
from compat._ops.conv.deformable import deform_conv, offset_and_mask
from compat._ops.points.gather import group_points, three_interpolate
from compat._ops.rois.align import roi_align
from compat._ops.rois.box_features import border_align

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


def test_border_align_of_wild_boxes_and_pixels_over_several_tiles(agrees):
    maps, boxes = torch.randn(2, 12, 5, 7), torch.rand(2, 13, 4) * 9 - 1.5
    maps[0, ::3, 2, 3], maps[1, 4] = nan, -inf
    boxes[0, :4] = boxes[0, :4].diagonal_scatter(torch.tensor([nan, inf, -inf, 1e30]))
    agrees(lambda *a: border_align(*a, 3), maps.requires_grad_(), boxes)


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


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("height", [3, 70])
def test_roi_align_in_each_layout_on_small_and_large_maps(agrees, mode, layout, height):
    maps = torch.randn(2, 3, height, 5).contiguous(memory_format=layout).requires_grad_()
    rois = torch.tensor([[1, 0.3, 0.6, 4.2, 2.1], [0, -1.2, 0.2, 2.9, 3.3]])
    agrees(lambda *a: roi_align(*a, (3, 2), 1, 1, mode, True), maps, rois.T.contiguous().T)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("groups", [1, 3])
def test_deform_conv_an_image_at_a_time(agrees, monkeypatch, layout, groups):
    monkeypatch.setattr("compat.backends.triton.conv.deformable._VALUES", 1)

    def layer(x, predicted, weight, bias):
        return deform_conv(x, *offset_and_mask(predicted), weight, bias, 1, 0, (2, 1), groups, 2)

    tensors = torch.randn(2, 6, 4, 3), torch.randn(2, 12, 2, 3), torch.randn(9, 6 // groups, 2, 1)
    inputs = [tensor.contiguous(memory_format=layout).requires_grad_() for tensor in tensors]
    agrees(layer, *inputs, learning(9))


def test_gathering_over_several_tiles(agrees):
    features, indices = learning(1, 35, 9), torch.randint(9, (1, 100, 3), dtype=torch.int32)
    agrees(group_points, features, indices)
    agrees(three_interpolate, features, indices, learning(1, 100, 3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_multiplies_in_16_bits_but_never_rounds_a_place(device, dtype):
    # In 16 bits, a place this far along would lose its quarter.
    x, offset = torch.zeros(1, 1, 1, 2000, device=device), torch.zeros(1, 2, 1, 2000, device=device)
    x[..., 1501], offset[0, 1, 0, 0] = 1, 1500.25
    weight = torch.full((1, 1, 1, 1), 1 + 2**-13, device=device)
    with torch.autocast("cuda", dtype):
        output = deform_conv(x, offset, None, weight, -x[0, 0, :, 1501] / 4, 1, 0, 1, 1, 1)
    assert (output.dtype, output[0, 0, 0, 0].item()) == (dtype, 0)
