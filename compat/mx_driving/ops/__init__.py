from compat.mx_driving.ops import multi_scale_deformable_attn, sparse_functional

__all__ = ["multi_scale_deformable_attn", "sparse_functional"]
