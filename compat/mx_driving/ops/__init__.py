"""mx_driving's functions, in a module for each."""

from compat.mx_driving.ops import multi_scale_deformable_attn, sparse_functional

__all__ = ["multi_scale_deformable_attn", "sparse_functional"]
