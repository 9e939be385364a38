"""The manifest of mx_driving, Huawei's library of driving ops for Ascend."""

import sys

from compat.migration._libraries import Hook, Manifest

_NEW_SITES = "SparseConv3d SparseConvolution SparseConvFunction indice_conv"
# The patcher has a `Voxelization` too, which runs nothing.
_VOXELS = "voxelization mx_driving.Voxelization point.Voxelization voxelization.Voxelization"
_WITHOUT_KERNELS = """
    IndiceData RemoveGrid SparseConvTensor SparseModule SparseSequential ToDense is_sparse_conv
    is_spconv_module
"""
_TORCH_NPU_STAND_IN = "compat.migration._run._torch_npu"
_OPTIMIZER_BUILDERS = "mmcv.runner.optimizer.builder", "mmengine.optim.optimizer.builder"


def _register_optimizers() -> None:
    """Let a ported model's config name torch_npu's optimizers, as it can on an NPU."""
    builders = [sys.modules.get(name) for name in _OPTIMIZER_BUILDERS]
    registries = [each.OPTIMIZERS for each in builders if each and hasattr(each, "OPTIMIZERS")]
    for registry in registries if _TORCH_NPU_STAND_IN in sys.modules else ():
        from compat.torch_npu import optim

        for name in set(optim.__all__).difference(registry.module_dict):
            registry.register_module(module=getattr(optim, name))


MANIFEST = Manifest(
    name="mx_driving",
    modules=["mx_driving"],
    ops={
        "assign_score_withk": "assign_score_withk AssignScoreWithkFunction",
        "bias_act": "npu_fused_bias_leaky_relu FusedBiasLeakyReLU",
        "border_align": "border_align BorderAlignFunction",
        "box_iou_quadri": "box_iou_quadri",
        "box_iou_rotated": "box_iou_rotated *boxes_overlap_bev boxes_iou_bev diff_iou_rotated_2d "
        "npu_rotated_* NmsRotatedDistModel",
        "deform_conv": "*deform_conv2d *DeformConv2dFunction",
        "deformable_aggregation": "*deformable_aggregation AdsDeformableAggregation",
        "deformable_attention": "MultiScaleDeformableAttnFunction *multi_scale_deformable_attn*",
        "dynamic_scatter": "*dynamic_scatter DynamicScatterFunction",
        "frustum_pool": "bev_pool_v2 bev_pool_v3 BEVPoolV[23]",
        "furthest_point_sample": "*furthest_point_sampling",
        "furthest_point_sample_with_dist": "furthest_point_sample_with_dist *WithDistFunction",
        "geometric_kernel_attention": "geometric_kernel_attention GeometricKernelAttentionFunc",
        "group_points": "*group_points",
        "knn": "knn Knn",
        "nms": "*nms3d_normal AdsNms3dNormalFunction",
        "nms_rotated": "*nms3d Nms3dFunction",
        "points_in_boxes_all": "points_in_boxes_all npu_points_in_box_all",
        "points_in_boxes_part": "*points_in_box PointsInBoxFunction",
        "roi_align_rotated": "roi_align_rotated RoIAlignRotatedFunction",
        "roiaware_pool3d": "roiaware_pool3d RoIAwarePool3dFunction",
        "roipoint_pool3d": "roipoint_pool3d RoIPointPool3d RoipointPool3dFunction",
        "scatter_reduce": "scatter_add scatter_m* Scatter*Function graph_softmax GraphSoftmax",
        "sigmoid_focal_loss": "sigmoid_focal_loss SigmoidFocalLossFunction",
        "sparse_conv": f"{_NEW_SITES} SubMConv* SparseInverseConv* indice_*_conv",
        "sparse_output_sites": _NEW_SITES,
        "stacked_radius": "radius Radius",
        "three_interpolate": "three_interpolate ThreeInterpolateFunction",
        "three_nn": "three_nn ThreeNN",
        "voxel_cells": _VOXELS,
        "voxel_pool": "bev_pool bev_pool_v3 BEVPoolV3 npu_voxel_pooling_train AdsVoxelPooling*",
        "voxelize": f"{_VOXELS} get_voxel_number_from_mean_vfe",
    },
    early_ops=["deformable_attention", "sparse_conv"],
    after_import=[
        Hook(name, _register_optimizers) for name in (_TORCH_NPU_STAND_IN, *_OPTIMIZER_BUILDERS)
    ],
    shared_state="the sparse tensor, or what the patcher changes",
    needs_an_npu=True,
    without_kernels=_WITHOUT_KERNELS.split(),
)
