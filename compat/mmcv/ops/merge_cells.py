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
    """Imported late, so that this module needs torch alone."""
    module: nn.Module = import_module("mmcv.cnn").ConvModule(*args, **kwargs)
    return module


class BaseMergeCell(nn.Module):
    """Brings two maps to one size, and joins them by a subclass's `_binary_op`."""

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
        return _conv_module(
            channel, channel, 3, padding=1, bias=True, conv_cfg=conv_cfg, norm_cfg=norm_cfg
        )

    @abstractmethod
    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Join two maps of one size."""

    def _resize(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return resize_map(x, tuple(size), self.upsample_mode)

    def forward(self, x1: Tensor, x2: Tensor, out_size: Sequence[int] | None = None) -> Tensor:
        """`out_size` is by default that of the taller map."""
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
    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, **kwargs)

    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        return x1 + x2


class ConcatCell(BaseMergeCell):
    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__(2 * in_channels, out_channels, **kwargs)

    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        return join([x1, x2], 1)


class GlobalPoolingCell(BaseMergeCell):
    """The mean of each of the second map's channels gates the first map."""

    def __init__(
        self, in_channels: int | None = None, out_channels: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(in_channels, out_channels, **kwargs)
        self.global_pool = nn.AdaptiveAvgPool2d((1, 1))

    def _binary_op(self, x1: Tensor, x2: Tensor) -> Tensor:
        return x2 + x1 * torch.sigmoid(self.global_pool(x2))
