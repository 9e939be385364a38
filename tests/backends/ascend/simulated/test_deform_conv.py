"""Deformable convolution past the limits of the vendor's two kernels, and in their traps."""

import mx_driving
import pytest
import torch
from torch.nn.functional import conv2d
from torch_npu import simulator

import compat
from compat._ops import all_ops
from compat.dispatch._policy import self_checking
from compat.mmcv.ops import modulated_deform_conv2d


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def layer(channels, outputs, size, window=(1, 1, 1), groups=1, masked=True, sides=(3, 3)):
    """The tensors of a call. Odd sixteenths are exact, and keep each tap off the pixels."""
    x, weight = leaf(2, channels, *size), leaf(outputs, channels // groups, *sides)
    sites, taps = conv2d(x[:, :1], weight[:1, :1], None, *window).shape[2:], sides[0] * sides[1]
    offset = torch.randint(-20, 20, (2, 2 * taps, *sites)) / 8 + 1 / 16
    mask, bias = (leaf(2, taps, *sites), leaf(outputs)) if masked else (None, None)
    return x, offset.requires_grad_(), mask, weight, bias


def vendor_calls(*args):
    args = [arg.npu() if isinstance(arg, torch.Tensor) else arg for arg in args]
    with compat.use_backend("ascend"), self_checking.override(False), simulator.watch() as seen:
        all_ops()["deform_conv"].function(*args)
    return seen.vendor.total()


@pytest.mark.parametrize("channels", [256, 512])
@pytest.mark.parametrize("window", [(2, 1, 1), (1, 2, 2), (1, 1, 1)])
def test_resnets_dcnv2_stays_on_the_vendors_kernels(on_both, channels, window):
    def run(*tensors):
        if tensors[0].is_cpu:
            return modulated_deform_conv2d(*tensors, *window, 1, 1)
        with compat.strict():
            return modulated_deform_conv2d(*tensors, *window, 1, 1)

    with simulator.watch() as seen:
        calls = on_both(run, *layer(channels, channels, (5, 4), window))
    assert {call.backend for call in calls} == {"ascend"}
    assert seen.vendor_backward["modulated_deform_conv2d"] > 0


@pytest.mark.parametrize("window", [(2, 1, 1), (1, 2, 2), (1, 0, 1)])
def test_the_quick_kernel_alone_ignores_the_window(window):
    x, offset, mask, weight, _ = (each.detach() for each in layer(256, 64, (5, 4), window))
    still = x.npu(), 0 * offset.npu(), torch.ones_like(mask).npu(), weight.npu(), None
    error = mx_driving.modulated_deform_conv2d(*still, *window).cpu() - conv2d(
        x, weight, None, *window
    )
    assert error.abs().max() > 10


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "window", "calls"),
    [
        (200, 3, 1, (2, 1, 1), (1, 2)),  # Padded to 256.
        (512, 6, 2, (1, 2, 2), (2, 4)),  # Each group has 256.
        (768, 3, 1, (2, 1, 1), (2, 4)),
        (1024, 3, 1, (1, 1, 1), (2, 2)),
        (1024, 128, 32, (2, 1, 1), (2, 2)),  # ResNeXt's groups go 16 at a time.
        (64, 64, 16, (1, 1, 1), (16, 16)),
    ],
)
def test_channels_are_padded_and_cut(agrees, masked, channels, outputs, groups, window, calls):
    args = *layer(channels, outputs, (4, 3), window, groups, masked), *window, groups, 1
    agrees("deform_conv", *args)
    assert vendor_calls(*args) == calls[masked]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("channels", "width", "window"),
    [(3, 900, (1, 1, 1)), (3, 901, (2, 2, 2)), (512, 1030, ((1, 50), 1, 1))],
)
def test_wide_maps(agrees, masked, channels, width, window):
    agrees("deform_conv", *layer(channels, 2, (2, width), window, 1, masked), *window, 1, 1)


@pytest.mark.parametrize(("channels", "sides"), [(2, (1, 1)), (2, (2, 5)), (400, (7, 7))])
def test_other_kernel_sizes(agrees, channels, sides):
    tensors = layer(channels, 3, (3, 4), (1, 2, 1), masked=False, sides=sides)
    agrees("deform_conv", *tensors, 1, 2, 1, 1, 1)


def test_a_mask_of_zero_has_a_gradient(agrees):
    x, offset, mask, weight, bias = layer(256, 3, (3, 4))
    mask = torch.where(mask > 0, mask, torch.tensor([0, 1e-44, -1e-30, -(2.0**-59)]))
    agrees("deform_conv", x, offset, mask.detach().requires_grad_(), weight, bias, 1, 1, 1, 1, 1)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "deform_groups"),
    [(6, 4, 2, 3), (64, 64, 4, 1), (70, 3, 1, 2), (128, 128, 8, 2)],
)
def test_groups_and_taps_on_the_edge(agrees, masked, channels, outputs, groups, deform_groups):
    # Whole offsets put taps on the pixels, and at exactly -1.
    offset = torch.randint(-2, 3, (2, 18 * deform_groups, 3, 4)) / 2
    offset[0, :3, 0, 0] = torch.tensor([torch.nan, torch.inf, -1e30])
    mask, bias = (leaf(2, 9 * deform_groups, 3, 4), leaf(outputs)) if masked else (None, None)
    x, weight = leaf(2, channels, 5, 4), leaf(outputs, channels // groups, 3, 3)
    window = (2, 1), (1, 2), (1, 2)
    tensors = x, offset.requires_grad_(), mask, weight, bias
    agrees("deform_conv", *tensors, *window, groups, deform_groups)


@pytest.mark.parametrize(("size", "sides"), [((1, 8192), (1, 1)), ((1, 181), (1, 181))])
def test_what_fits_no_call_is_declined(size, sides):
    tensors = layer(1, 1, size, (1, 0, 1), masked=False, sides=sides)
    with pytest.raises(compat.BackendError, match="up to 8,191 wide and up to 180 taps"):
        vendor_calls(*tensors, 1, 0, 1, 1, 1)
