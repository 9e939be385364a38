"""CARAFE, content-aware upsampling. mmcv's two kernels give one result, so both are one op."""

from torch import Tensor, nn

from compat._ops.image import carafe as ops
from compat.mmcv.ops._function import Function

__all__ = [
    "CARAFE",
    "CARAFEFunction",
    "CARAFENaive",
    "CARAFENaiveFunction",
    "CARAFEPack",
    "carafe",
    "carafe_naive",
]


def carafe(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """`masks` has the output's size, and `group_size * kernel_size**2` channels."""
    return ops.carafe(features, masks, kernel_size, group_size, scale_factor)


def carafe_naive(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    return carafe(features, masks, kernel_size, group_size, scale_factor)


class _CARAFELayer(nn.Module):
    def __init__(self, kernel_size: int, group_size: int, scale_factor: int) -> None:
        super().__init__()
        ops.check_carafe_settings(kernel_size, group_size, scale_factor)
        self.kernel_size = kernel_size
        self.group_size = group_size
        self.scale_factor = scale_factor

    def forward(self, features: Tensor, masks: Tensor) -> Tensor:
        return carafe(features, masks, self.kernel_size, self.group_size, self.scale_factor)


class CARAFE(_CARAFELayer):
    """`carafe` as a layer."""


class CARAFENaive(_CARAFELayer):
    """`carafe_naive` as a layer."""


class CARAFEPack(nn.Module):
    """Predicts the masks from the features, and upsamples with them."""

    def __init__(
        self,
        channels: int,
        scale_factor: int,
        up_kernel: int = 5,
        up_group: int = 1,
        encoder_kernel: int = 3,
        encoder_dilation: int = 1,
        compressed_channels: int = 64,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.scale_factor = scale_factor
        self.up_kernel = up_kernel
        self.up_group = up_group
        self.encoder_kernel = encoder_kernel
        self.encoder_dilation = encoder_dilation
        self.compressed_channels = compressed_channels
        self.channel_compressor = nn.Conv2d(channels, compressed_channels, 1)
        self.content_encoder = nn.Conv2d(
            compressed_channels,
            up_group * (up_kernel * scale_factor) ** 2,
            encoder_kernel,
            padding=(encoder_kernel - 1) * encoder_dilation // 2,
            dilation=encoder_dilation,
        )
        self.init_weights()

    def init_weights(self) -> None:
        for layer in (self.channel_compressor, self.content_encoder):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        nn.init.normal_(self.content_encoder.weight, std=0.001)

    def kernel_normalizer(self, mask: Tensor) -> Tensor:
        return ops.normalised_masks(mask, self.up_kernel, self.up_group, self.scale_factor)

    def feature_reassemble(self, x: Tensor, mask: Tensor) -> Tensor:
        return carafe(x, mask, self.up_kernel, self.up_group, self.scale_factor)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.content_encoder(self.channel_compressor(x))
        return self.feature_reassemble(x, self.kernel_normalizer(scores))


class CARAFEFunction(Function):
    apply = staticmethod(carafe)


class CARAFENaiveFunction(Function):
    apply = staticmethod(carafe_naive)
