"""CARAFE, the content-aware upsampling in which each output pixel has a kernel of its own.

mmcv has a plain and a "naive" form, which give one result. Here both run the same op.
"""

from torch import Tensor, nn

from compat._ops.image import carafe as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._symbolics import one_node

__all__ = [
    "CARAFE",
    "CARAFEFunction",
    "CARAFENaive",
    "CARAFENaiveFunction",
    "CARAFEPack",
    "carafe",
    "carafe_naive",
]


@applied
def carafe(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """Upsample feature maps, making each output pixel its own weighted sum of nearby input pixels.

    The window of output pixel `(y, x)` is centred on input pixel
    `(y // scale_factor, x // scale_factor)`, and zeros surround the map. Both tensors get
    gradients.

    Args:
        features: `[batch, channels, height, width]`.
        masks: The weights, which are used as given. They have the result's height and width, and
            `group_size * kernel_size**2` channels in the order
            `(group, kernel row, kernel column)`.
        kernel_size: The side of the window, which must be odd.
        group_size: The number of groups of consecutive channels that each have their own weights.
            It must divide `channels`.
        scale_factor: The whole factor by which the height and width grow.

    Returns:
        `[batch, channels, height * scale_factor, width * scale_factor]`, in the dtype of
        `features`.
    """
    return ops.carafe(features, masks, kernel_size, group_size, scale_factor)


@applied
def carafe_naive(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """Upsample feature maps exactly as `carafe` does, under the name of mmcv's simpler kernel."""
    return ops.carafe(features, masks, kernel_size, group_size, scale_factor)


class _CARAFELayer(nn.Module):
    """The base of the two layers that hold `carafe`'s settings and take its masks as an input."""

    def __init__(self, kernel_size: int, group_size: int, scale_factor: int) -> None:
        super().__init__()
        ops.check_carafe_settings(kernel_size, group_size, scale_factor)
        self.kernel_size = kernel_size
        self.group_size = group_size
        self.scale_factor = scale_factor

    def forward(self, features: Tensor, masks: Tensor) -> Tensor:
        """Upsample `features` by `scale_factor`, with each output pixel's weights from `masks`.

        Args:
            features: `[batch, channels, height, width]`.
            masks: `[batch, group_size * kernel_size**2, out height, out width]`, as for `carafe`.

        Returns:
            `[batch, channels, out height, out width]`.
        """
        upsample = carafe_naive if isinstance(self, CARAFENaive) else carafe
        return upsample(features, masks, self.kernel_size, self.group_size, self.scale_factor)


class CARAFE(_CARAFELayer):
    """A layer that upsamples feature maps with given weights for each output pixel, by `carafe`.

    Its arguments, `kernel_size`, `group_size` and `scale_factor`, are that function's. Call it with
    `features` and `masks`.
    """


class CARAFENaive(_CARAFELayer):
    """A layer that upsamples exactly as `CARAFE` does, under the name of mmcv's simpler kernel."""


class CARAFEPack(nn.Module):
    """An upsampling layer that predicts each output pixel's weights, and applies them by `carafe`.

    Args:
        channels: The number of channels of the input, and so of the result.
        scale_factor: The whole factor by which the height and width grow.
        up_kernel: The side of the window that an output pixel sums over, which must be odd.
        up_group: The number of groups of channels that each have their own weights.
        encoder_kernel: The kernel size of the convolution that predicts the weights.
        encoder_dilation: The dilation of that convolution.
        compressed_channels: The number of channels to which a 1x1 convolution first reduces that
            convolution's input.
    """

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
        """Reset both convolutions, so that each window starts with nearly equal weights."""
        for layer in (self.channel_compressor, self.content_encoder):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        nn.init.normal_(self.content_encoder.weight, std=0.001)

    def kernel_normalizer(self, mask: Tensor) -> Tensor:
        """Turn predicted scores into `carafe`'s masks, by a pixel shuffle and a softmax.

        Args:
            mask: `[batch, up_group * (up_kernel * scale_factor)**2, height, width]`.

        Returns:
            `[batch, up_group * up_kernel**2, height * scale_factor, width * scale_factor]`, where
            the weights of each window add up to 1.
        """
        return ops.normalised_masks(mask, self.up_kernel, self.up_group, self.scale_factor)

    def feature_reassemble(self, x: Tensor, mask: Tensor) -> Tensor:
        """Upsample the maps `x` by `carafe`, with a `mask` such as `kernel_normalizer` returns."""
        return carafe(x, mask, self.up_kernel, self.up_group, self.scale_factor)

    def forward(self, x: Tensor) -> Tensor:
        """Upsample `x`, `[batch, channels, height, width]`, by `scale_factor` along both sides."""
        scores = self.content_encoder(self.channel_compressor(x))
        return self.feature_reassemble(x, self.kernel_normalizer(scores))


class CARAFEFunction(Function):
    """The autograd function whose `apply` is `carafe`."""

    apply = staticmethod(carafe)
    symbolic = one_node("mmcv::MMCVCARAFE", carafe, "kernel_size_i group_size_i scale_factor_f")


class CARAFENaiveFunction(Function):
    """The autograd function whose `apply` is `carafe_naive`."""

    apply = staticmethod(carafe_naive)
    symbolic = one_node(
        "mmcv::MMCVCARAFENaive", carafe_naive, "kernel_size_i group_size_i scale_factor_f"
    )
