"""mx_driving's native kernels in plain torch, under their real names and argument orders.

Both the stand-in Python layer and the vendor's real one run over these.
"""

from .aggregation import npu_deformable_aggregation, npu_deformable_aggregation_backward
from .assign_scores import assign_score_withk, assign_score_withk_grad
from .attention import multi_scale_deformable_attn, multi_scale_deformable_attn_backward
from .bev_pool import npu_bev_pool, npu_bev_pool_backward
from .bev_pool_v3 import npu_bev_pool_v3, npu_bev_pool_v3_backward
from .boxes import npu_boxes_overlap_bev, npu_points_in_box_all
from .focal_loss import sigmoid_focal_loss, sigmoid_focal_loss_backward
from .geometric_kernel import (
    geometric_kernel_attention_backward,
    geometric_kernel_attention_forward,
)
from .largest import scatter_max
from .points import (
    dynamic_voxelization,
    furthest_point_sampling_with_dist,
    hard_voxelize,
    knn,
    radius,
)
from .strided import (
    npu_sparse_conv3d,
    npu_sparse_conv3d_grad,
    npu_sparse_inverse_conv3d,
    npu_sparse_matmul,
    unique_voxel,
)
from .submanifold import npu_subm_sparse_conv3d_grad_v2, npu_subm_sparse_conv3d_v3
from .sums import npu_scatter_add, npu_scatter_mean

npu_subm_sparse_conv3d_arch35 = npu_subm_sparse_conv3d_v3
npu_subm_sparse_conv3d_grad_arch35 = npu_subm_sparse_conv3d_grad_v2
sigmoid_focal_loss_cann = sigmoid_focal_loss
sigmoid_focal_loss_backward_cann = sigmoid_focal_loss_backward

__all__ = [
    "assign_score_withk",
    "assign_score_withk_grad",
    "dynamic_voxelization",
    "furthest_point_sampling_with_dist",
    "geometric_kernel_attention_backward",
    "geometric_kernel_attention_forward",
    "hard_voxelize",
    "knn",
    "multi_scale_deformable_attn",
    "multi_scale_deformable_attn_backward",
    "npu_bev_pool",
    "npu_bev_pool_backward",
    "npu_bev_pool_v3",
    "npu_bev_pool_v3_backward",
    "npu_boxes_overlap_bev",
    "npu_deformable_aggregation",
    "npu_deformable_aggregation_backward",
    "npu_points_in_box_all",
    "npu_scatter_add",
    "npu_scatter_mean",
    "npu_sparse_conv3d",
    "npu_sparse_conv3d_grad",
    "npu_sparse_inverse_conv3d",
    "npu_sparse_matmul",
    "npu_subm_sparse_conv3d_arch35",
    "npu_subm_sparse_conv3d_grad_arch35",
    "npu_subm_sparse_conv3d_grad_v2",
    "npu_subm_sparse_conv3d_v3",
    "radius",
    "scatter_max",
    "sigmoid_focal_loss",
    "sigmoid_focal_loss_backward",
    "unique_voxel",
]
