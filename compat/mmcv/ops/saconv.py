"""DetectoRS's switchable atrous convolution (SAC)."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair, int_pair
from compat._ops._checks.tensors import check_maps
from compat._ops.conv import switchable
from compat.mmcv.ops._sampling_layers import fill_with_zeros
from compat.mmcv.ops.deform_conv import deform_conv2d

__all__ = ["SAConv2d"]


class SAConv2d(nn.Conv2d):
    """A convolution layer that blends, pixel by pixel, its result at two dilations (SAC).

    One convolution uses the standardised filters. The other adds the learnt `weight_diff` to them,
    and has three times the dilation and padding. A learnt switch blends the two, and starts with
    the first alone. A learnt function of the channels' means is added before and after. The layer
    also loads a plain convolution's weight, with `strict=False`, so that it keeps its effect.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of a window, as `(rows, columns)` or one number for both.
        stride: The step between windows, likewise.
        padding: The zeros on each side. Both results have the switch's size if this is
            `dilation * (kernel_size - 1) / 2`.
        dilation: The step between the taps of the first convolution.
        groups: The number of groups of channels that are convolved separately.
        bias: Whether to store a bias. As in mmcv, it is never added.
        use_deform: Whether both convolutions are deformable, with predicted offsets that start at
            zero. It needs a 3x3 kernel.
    """

    weight_gamma: Tensor
    weight_beta: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        bias: bool = True,
        use_deform: bool = False,
    ) -> None:
        stride = int_pair("stride", stride)
        kernel_size = int_pair("kernel_size", kernel_size)
        padding = int_pair("padding", padding, 0)
        dilation = int_pair("dilation", dilation)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )
        self.register_buffer("weight_gamma", torch.ones(out_channels, 1, 1, 1))
        self.register_buffer("weight_beta", torch.zeros(out_channels, 1, 1, 1))
        self.use_deform = use_deform
        self.switch = nn.Conv2d(in_channels, 1, 1, stride)
        self.weight_diff = nn.Parameter(torch.empty_like(self.weight))
        self.pre_context = nn.Conv2d(in_channels, in_channels, 1)
        self.post_context = nn.Conv2d(out_channels, out_channels, 1)
        if use_deform:
            self.offset_s = nn.Conv2d(in_channels, 18, 3, stride, padding=1)
            self.offset_l = nn.Conv2d(in_channels, 18, 3, stride, padding=1)
        self.init_weights()

    def init_weights(self) -> None:
        """Reset every parameter but `weight` and `bias`, so only the first convolution acts."""
        fill_with_zeros([self.weight_diff])
        for layer in self.children():
            fill_with_zeros(layer.parameters())
        nn.init.ones_(self.switch.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        """Return the blend of both convolutions, as `[batch, out_channels, out height, out width]`.

        Args:
            x: `[batch, in_channels, height, width]`, at least 3 pixels high and wide.
        """
        check_maps("x", x)
        x = switchable.with_context(x, self.pre_context)
        smooth = switchable.local_mean(x)
        near, far = switchable.near_and_far_weights(
            self.weight, self.weight_gamma, self.weight_beta, self.weight_diff
        )
        near_offset = self.offset_s(smooth) if self.use_deform else None
        far_offset = self.offset_l(smooth) if self.use_deform else None
        blended = switchable.blend(
            self.switch(smooth),
            self._convolve(x, near_offset, near, spread=1),
            self._convolve(x, far_offset, far, spread=3),
        )
        return switchable.with_context(blended, self.post_context)

    def _convolve(self, x: Tensor, offset: Tensor | None, weight: Tensor, spread: int) -> Tensor:
        """Convolve at `spread` times the padding and dilation, and deform if there is an offset."""
        padding = [spread * int(side) for side in self.padding]
        dilation = [spread * side for side in self.dilation]
        options = self.stride, padding, dilation, self.groups
        if offset is None:
            return torch.conv2d(x, weight, None, *options)
        return deform_conv2d(x, offset, weight, *options, 1)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Load a checkpoint, which may be a plain convolution's without the filters' statistics."""
        # A plain convolution's filters keep their effect if their own statistics are put back.
        if f"{prefix}weight_gamma" not in state_dict:
            weight = state_dict.get(f"{prefix}weight", self.weight).detach()
            mean, deviation = switchable.filter_statistics(weight)
            state_dict[f"{prefix}weight_beta"] = mean.to(weight.dtype)
            state_dict[f"{prefix}weight_gamma"] = deviation.to(weight.dtype)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
