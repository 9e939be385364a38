"""The cells with which NAS-FPN and NAS-FCOS merge two feature maps."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import check_choice, int_pair
from compat._ops._checks.tensors import check_shape
from compat._ops._joining import join
from compat._ops.image.feature_maps import resize_map

__all__ = ["BaseMergeCell", "ConcatCell", "GlobalPoolingCell", "SumCell"]

_OUT_CONV = MappingProxyType({"groups": 1, "kernel_size": 3, "padding": 1, "bias": True})


def _conv_module(*args: Any, **kwargs: Any) -> nn.Module:
    """Build mmcv's `ConvModule`, which is imported late so that this module needs torch alone."""
    module: nn.Module = import_module("mmcv.cnn").ConvModule(*args, **kwargs)
    return module


class BaseMergeCell(nn.Module):
    """The base of the layers that bring two feature maps to one size and merge them.

    A subclass defines the merge, as `_binary_op(x1, x2)`. The optional convolutions are
    `mmcv.cnn.ConvModule`s, and so need mmcv-lite.

    Args:
        fused_channels: The number of channels of the merged map.
        out_channels: The number of channels after the output convolution. An input convolution
            takes and gives this number too.
        with_out_conv: Whether a convolution follows the merge.
        out_conv_cfg: That `ConvModule`'s keyword arguments, by default for a 3x3 kernel with a
            bias.
        out_norm_cfg: The config of its normalisation, or `None` for none.
        out_conv_order: The order of its `"act"`, `"conv"` and `"norm"`.
        with_input1_conv: Whether the first map goes through a 3x3 convolution before it is resized.
        with_input2_conv: Whether the second map does.
        input_conv_cfg: The config of the input convolutions' type, or `None` for plain ones.
        input_norm_cfg: The config of their normalisation, or `None` for none.
        upsample_mode: How a map is enlarged, `"nearest"` or `"bilinear"`. A map is shrunk by max
            pooling, after padding it evenly with zeros to a multiple of the size.
    """

    def __init__(
        self,
        fused_channels: int | None = 256,
        out_channels: int | None = 256,
        with_out_conv: bool = True,
        out_conv_cfg: Mapping[str, Any] = _OUT_CONV,
        out_norm_cfg: dict[str, Any] | None = None,
        out_conv_order: tuple[str, ...] = ("act", "conv", "norm"),
        with_input1_conv: bool = False,
        with_input2_conv: bool = False,
        input_conv_cfg: dict[str, Any] | None = None,
        input_norm_cfg: dict[str, Any] | None = None,
        upsample_mode: str = "nearest",
    ) -> None:
        super().__init__()
        check_choice("upsample_mode", upsample_mode, ("nearest", "bilinear"))
        self.with_out_conv = with_out_conv
        self.with_input1_conv = with_input1_conv
        self.with_input2_conv = with_input2_conv
        self.upsample_mode = upsample_mode
        if with_out_conv:
            settings = {"norm_cfg": out_norm_cfg, "order": out_conv_order}
            self.out_conv = _conv_module(fused_channels, out_channels, **out_conv_cfg, **settings)
        self.input1_conv: nn.Module = nn.Sequential()
        self.input2_conv: nn.Module = nn.Sequential()
        if with_input1_conv:
            self.input1_conv = self._build_input_conv(out_channels, input_conv_cfg, input_norm_cfg)
        if with_input2_conv:
            self.input2_conv = self._build_input_conv(out_channels, input_conv_cfg, input_norm_cfg)

    def _build_input_conv(self, channel: int | None, conv_cfg: Any, norm_cfg: Any) -> nn.Module:
        """Build the 3x3 convolution for one input, which keeps its size and channels."""
        return _conv_module(
            channel, channel, 3, padding=1, bias=True, conv_cfg=conv_cfg, norm_cfg=norm_cfg
        )

    @abstractmethod
    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Merge two maps of one size."""

    def _resize(self, x: Tensor, size: Sequence[int]) -> Tensor:
        """Bring maps to `(height, width)`, by interpolating up or max-pooling down."""
        return resize_map(x, tuple(size), self.upsample_mode)

    def forward(self, x1: Tensor, x2: Tensor, out_size: Sequence[int] | None = None) -> Tensor:
        """Resize two feature maps to one size, and return their merge.

        Args:
            x1: `[batch, channels, height, width]`.
            x2: Maps with the same batch and channels, of any height and width.
            out_size: The result's `(height, width)`. By default it is that of the taller input, or
                of the wider if they are equally tall.

        Returns:
            `[batch, out_channels, *out_size]`, or with the merge's own channels if there is no
            output convolution.
        """
        check_shape("x1", x1, "batch", "channels", "height", "width")
        check_shape("x2", x2, *x1.shape[:2], "height", "width")
        size = (
            max(x1.shape[2:], x2.shape[2:]) if out_size is None else int_pair("out_size", out_size)
        )
        merged = self._binary_op(
            self._resize(self.input1_conv(x1), size), self._resize(self.input2_conv(x2), size)
        )
        return self.out_conv(merged) if self.with_out_conv else merged


class SumCell(BaseMergeCell):
    """A layer that brings two feature maps to one size and adds them.

    Args:
        in_channels: The number of channels of each input.
        out_channels: The number of channels after the output convolution.
        **kwargs: The other arguments of `BaseMergeCell`.
    """

    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, **kwargs)

    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Add the two maps."""
        return x1 + x2


class ConcatCell(BaseMergeCell):
    """A layer that brings two feature maps to one size and concatenates their channels.

    Args:
        in_channels: The number of channels of each input. The merged map has twice as many.
        out_channels: The number of channels after the output convolution.
        **kwargs: The other arguments of `BaseMergeCell`.
    """

    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__(2 * in_channels, out_channels, **kwargs)

    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Concatenate the channels of the two maps."""
        return join([x1, x2], 1)


class GlobalPoolingCell(BaseMergeCell):
    """A layer that gates one feature map by the channel means of a second, and adds the second.

    Once the maps have one size, the merge is `x2 + x1 * sigmoid(mean of x2 over its pixels)`.

    Args:
        in_channels: The number of channels of each input. Only the output convolution needs it.
        out_channels: The number of channels after the output convolution.
        **kwargs: The other arguments of `BaseMergeCell`.
    """

    def __init__(
        self, in_channels: int | None = None, out_channels: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(in_channels, out_channels, **kwargs)
        self.global_pool = nn.AdaptiveAvgPool2d((1, 1))

    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Add to `x2` the map `x1`, gated by the sigmoid of the means of `x2`'s channels."""
        return x2 + x1 * torch.sigmoid(self.global_pool(x2))
