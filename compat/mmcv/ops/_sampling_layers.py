"""The base classes that the RoI layers and the deformable convolutions share."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import nn

from compat._ops._checks.settings import IntOrPair, int_pair
from compat._ops.conv.deformable import checked_groups


class PrintsSettings(nn.Module):
    """A layer whose `repr` shows the attributes that `_printed` names."""

    _printed: ClassVar[tuple[str, ...]] = ()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._printed)


class RoILayer(PrintsSettings):
    """A layer that pools regions of interest, scaled by `spatial_scale`, to `output_size` bins."""

    _printed: ClassVar[tuple[str, ...]] = ("output_size", "spatial_scale")

    def __init__(self, output_size: IntOrPair, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size = int_pair("output_size", output_size)
        self.spatial_scale = float(spatial_scale)


class DeformableLayer(PrintsSettings):
    """The base of the deformable convolutions, which checks and stores their settings."""

    _printed = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
        "deform_groups",
    )

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair,
        padding: IntOrPair,
        dilation: IntOrPair,
        groups: int,
        deform_groups: int,
    ) -> None:
        super().__init__()
        checked_groups("groups", groups, out_channels, "output")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = int_pair("kernel_size", kernel_size)
        self.stride, self.dilation = int_pair("stride", stride), int_pair("dilation", dilation)
        self.padding = int_pair("padding", padding, 0)
        self.groups = checked_groups("groups", groups, in_channels, "input")
        self.deform_groups = checked_groups("deform_groups", deform_groups, in_channels, "input")
        # mmcv's ConvModule copies these two from any convolution.
        self.transposed, self.output_padding = False, (0,)

    def _weight_shape(self) -> tuple[int, ...]:
        """Return `(out_channels, in_channels // groups, kernel rows, kernel columns)`."""
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def _conv_options(self) -> tuple[IntOrPair, IntOrPair, IntOrPair, int, int]:
        """Return the stride, padding, dilation, groups and deform groups, in the ops' order."""
        return self.stride, self.padding, self.dilation, self.groups, self.deform_groups

    def _make_offset_conv(self, values_per_tap: int) -> nn.Conv2d:
        """Build a convolution that predicts values for each tap of each deform group."""
        outputs = values_per_tap * self.deform_groups * self.kernel_size[0] * self.kernel_size[1]
        return nn.Conv2d(
            self.in_channels, outputs, self.kernel_size, self.stride, self.padding, self.dilation
        )


class WithOffsetLayer(nn.Module):
    """A layer with a child `conv_offset`, which it also loads from checkpoints of the old layout.

    Before version 2, the offsets of a layer `conv` came from its sibling `conv_offset`.
    """

    _version = 2

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Move an old checkpoint's offset weights to their present keys, and load it."""
        if (local_metadata.get("version") or 1) < 2:
            for name in ("weight", "bias"):
                old, new = f"{prefix[:-1]}_offset.{name}", f"{prefix}conv_offset.{name}"
                if old in state_dict and new not in state_dict:
                    state_dict[new] = state_dict.pop(old)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)


def fill_with_zeros(parameters: Iterable[nn.Parameter]) -> None:
    """Set each of the parameters to zero, in place."""
    for parameter in parameters:
        nn.init.zeros_(parameter)
