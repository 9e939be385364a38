"""The manifest of mx_driving, Huawei's library of driving ops for Ascend."""

from compat.migration._libraries import Manifest

_NEW_SITES = "SparseConv3d SparseConvolution SparseConvFunction indice_conv"

MANIFEST = Manifest(
    name="mx_driving",
    modules=["mx_driving"],
    ops={
        "deformable_aggregation": "*deformable_aggregation AdsDeformableAggregation",
        "deformable_attention": "MultiScaleDeformableAttnFunction *multi_scale_deformable_attn*",
        "frustum_pool": "bev_pool_v2 bev_pool_v3 BEVPoolV[23]",
        "geometric_kernel_attention": "geometric_kernel_attention GeometricKernelAttentionFunc",
        "voxel_pool": "bev_pool bev_pool_v3 BEVPoolV3 npu_voxel_pooling_train AdsVoxelPooling*",
        "sparse_conv": f"{_NEW_SITES} SubMConv* SparseInverseConv* indice_*_conv",
        "sparse_output_sites": _NEW_SITES,
    },
    early_ops=["deformable_attention", "sparse_conv"],
)
