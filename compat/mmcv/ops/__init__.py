"""mmcv's ops, one module for each of mmcv's, on every device and with no compiled mmcv."""

# Some of mmcv's names are both a submodule and a function. Importing each here, and not lazily,
# leaves the attribute as the function.
from compat.mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttention

__all__ = ["MultiScaleDeformableAttention"]
