"""mx_driving's functions for sparse convolution and deformable attention."""

from compat.mx_driving.ops import multi_scale_deformable_attn, sparse_functional

__all__ = ["multi_scale_deformable_attn", "sparse_functional"]
