"""mx_driving's patches of mmdet."""

from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["PseudoSampler", "ResNetAddRelu", "ResNetFP16", "ResNetMaxPool"]


class PseudoSampler(VendorsPatch, name="pseudo_sampler"):
    """The group that swaps in the NPU's pseudo sampler, and does nothing here."""


class ResNetAddRelu(VendorsPatch, name="resnet_add_relu"):
    """The group that swaps in the NPU's residual blocks, and does nothing here."""


class ResNetMaxPool(VendorsPatch, name="resnet_maxpool"):
    """The group that swaps in the NPU's ResNet's pool, and does nothing here."""


class ResNetFP16(VendorsPatch, name="resnet_fp16"):
    """The group that swaps in the NPU's ResNet in float16, and does nothing here."""
