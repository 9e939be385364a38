"""mx_driving's native kernels in plain torch, under their real names and argument orders.

Both the stand-in Python layer and the vendor's real one run over these.
"""

from .attention import multi_scale_deformable_attn, multi_scale_deformable_attn_backward
from .strided import (
    npu_sparse_conv3d,
    npu_sparse_conv3d_grad,
    npu_sparse_inverse_conv3d,
    npu_sparse_matmul,
    unique_voxel,
)
from .submanifold import npu_subm_sparse_conv3d_grad_v2, npu_subm_sparse_conv3d_v3

npu_subm_sparse_conv3d_arch35 = npu_subm_sparse_conv3d_v3
npu_subm_sparse_conv3d_grad_arch35 = npu_subm_sparse_conv3d_grad_v2

__all__ = [
    "multi_scale_deformable_attn",
    "multi_scale_deformable_attn_backward",
    "npu_sparse_conv3d",
    "npu_sparse_conv3d_grad",
    "npu_sparse_inverse_conv3d",
    "npu_sparse_matmul",
    "npu_subm_sparse_conv3d_arch35",
    "npu_subm_sparse_conv3d_grad_arch35",
    "npu_subm_sparse_conv3d_grad_v2",
    "npu_subm_sparse_conv3d_v3",
    "unique_voxel",
]
