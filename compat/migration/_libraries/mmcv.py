"""The manifest of mmcv, whose compiled ops compat replaces. The rest of it is plain Python."""

from importlib import import_module

from compat.migration._libraries import Hook, Manifest, OldRelease, RegistryKey

_SPARSE_LAYERS = """
    SparseConv2d SparseConv3d SparseConv4d SparseConvTranspose2d SparseConvTranspose3d
    SparseInverseConv2d SparseInverseConv3d SubMConv2d SubMConv3d SubMConv4d
"""
# RoI extractors look these up in `mmcv.ops`, and not in a registry.
_ROI_LAYERS = """
    BezierAlign DeformRoIPool DeformRoIPoolPack ModulatedDeformRoIPoolPack PrRoIPool
    RiRoIAlignRotated RoIAlign RoIAlignRotated RoIAwarePool3d RoIPointPool3d RoIPool SimpleRoIAlign
"""
# The registries are mmcv 1.x's. mmengine has one for them all.
_REGISTRY_KEYS = [
    RegistryKey("carafe", "mmcv.ops.CARAFEPack", "UPSAMPLE_LAYERS"),
    RegistryKey("CrissCrossAttention", "mmcv.ops.CrissCrossAttention", "PLUGIN_LAYERS", "1.3.10"),
    RegistryKey("DCN", "mmcv.ops.DeformConv2dPack", "CONV_LAYERS"),
    RegistryKey("DCNv2", "mmcv.ops.ModulatedDeformConv2dPack", "CONV_LAYERS"),
    RegistryKey("MMSyncBN", "mmcv.ops.SyncBatchNorm", "NORM_LAYERS"),
    RegistryKey(
        "MultiScaleDeformableAttention", "mmcv.ops.MultiScaleDeformableAttention", "ATTENTION"
    ),
    RegistryKey("SAC", "mmcv.ops.SAConv2d", "CONV_LAYERS"),
    *[RegistryKey(name, f"mmcv.ops.{name}") for name in _ROI_LAYERS.split()],
]
for _name in _SPARSE_LAYERS.split():
    # Only the submodule has the layers of four axes.
    _module = "mmcv.ops.sparse_conv" if _name.endswith("4d") else "mmcv.ops"
    _REGISTRY_KEYS.append(RegistryKey(_name, f"{_module}.{_name}", "CONV_LAYERS", since="1.4.6"))

_NEW_SITES = "SparseConv?d SparseConvTranspose?d SparseConvolution"
_OPS = {
    "active_rotated_filter": "active_rotated_filter ActiveRotatedFilterFunction",
    "assign_score_withk": "assign_score_withk AssignScoreWithK",
    "ball_query": "ball_query BallQuery QueryAndGroup",
    "bezier_align": "bezier_align BezierAlign*",
    "bias_act": "bias_act bias_leakyrelu_ref fused_bias_leakyrelu FusedBiasLeakyReLU*",
    "border_align": "border_align BorderAlign*",
    "box_iou": "bbox_overlaps",
    "box_iou_3d": "boxes_iou3d diff_iou_rotated_3d",
    "box_iou_quadri": "box_iou_quadri",
    "box_iou_rotated": "box_iou_rotated boxes_iou_bev boxes_overlap_bev diff_iou_rotated_2d",
    "carafe": "carafe carafe_naive CARAFE*",
    "chamfer_distance": "chamfer_distance ChamferDistanceFunction",
    "contour_expand": "contour_expand",
    "convex_giou": "convex_giou",
    "convex_intersection": "oriented_box_intersection_2d",
    "convex_iou": "convex_iou",
    "correlation": "Correlation*",
    "deform_conv": "*deform_conv2d *DeformConv2d* SAConv2d",
    "deform_roi_pool": "deform_roi_pool *DeformRoIPool*",
    "deformable_attention": "ms_deform_attn_* multi_scale_deformable_attn_pytorch "
    "MultiScaleDeformableAtt*",
    "dynamic_scatter": "dynamic_point_to_voxel_* dynamic_scatter DynamicScatter",
    "filtered_lrelu": "filtered_lrelu",
    "furthest_point_sample": "furthest_point_sample FurthestPointSampling DFPSSampler FSSampler "
    "PointsSampler",
    "furthest_point_sample_with_dist": "furthest_point_sample_with_dist "
    "FurthestPointSamplingWithDist FFPSSampler FSSampler PointsSampler",
    "group_points": "gather_points GatherPoints grouping_operation GroupingOperation QueryAndGroup",
    "knn": "knn KNN QueryAndGroup",
    "masked_conv": "masked_conv2d MaskedConv2d*",
    "min_area_polygons": "min_area_polygons",
    "nms": "nms batched_nms nms3d_normal nms_normal_bev NMSop",
    "nms_match": "nms_match",
    "nms_quadri": "nms_quadri batched_nms",
    "nms_rotated": "nms_rotated batched_nms iou3d_nms3d_forward nms3d nms_bev",
    "pixel_group": "pixel_group",
    "points_in_boxes_all": "points_in_boxes_all points_in_boxes_cpu",
    "points_in_boxes_part": "points_in_boxes_part",
    "points_in_polygons": "points_in_polygons",
    "prroi_pool": "prroi_pool PrRoIPool*",
    "psa_mask": "psa_mask PSAMask*",
    "riroi_align_rotated": "riroi_align_rotated RiRoIAlignRotated*",
    "roi_align": "roi_align RoIAlign RoIAlignFunction",
    "roi_align_rotated": "roi_align_rotated RoIAlignRotated*",
    "roi_pool": "roi_pool RoIPool*",
    "roiaware_pool3d": "RoIAwarePool3d*",
    "roipoint_pool3d": "RoIPointPool3d*",
    "rotated_feature_align": "rotated_feature_align RotatedFeatureAlignFunction",
    "sigmoid_focal_loss": "sigmoid_focal_loss SigmoidFocalLoss*",
    "simple_roi_align": "SimpleRoIAlign",
    "soft_nms": "soft_nms batched_nms SoftNMSop",
    "softmax_focal_loss": "softmax_focal_loss SoftmaxFocalLoss*",
    "sparse_conv": f"{_NEW_SITES} SparseInverseConv?d SubMConv?d",
    "sparse_max_pool": "SparseMaxPool SparseMaxPool?d",
    "sparse_output_sites": f"{_NEW_SITES} SparseMaxPool SparseMaxPool?d",
    "stacked_ball_query": "ball_query BallQuery",
    "sync_batch_norm": "SyncBatchNorm*",
    "three_interpolate": "three_interpolate ThreeInterpolate",
    "three_nn": "three_nn ThreeNN",
    "tin_shift": "tin_shift TINShift*",
    "upfirdn2d": "upfirdn2d downsample2d filter2d upsample2d",
    "voxel_cells": "voxelization Voxelization dynamic_voxelize_forward",
    "voxelize": "voxelization Voxelization hard_voxelize_forward",
}

_OLD_RELEASES = [
    OldRelease(
        "mmcv",
        served_from="1.3.6",  # 1.3.5 registers its deformable attention outside `mmcv.ops`.
        why="releases whose registries compat's layers do not fit",
        next_step="Install the newest pure-Python mmcv 1.x that your mmdet, mmseg and mmdet3d "
        "accept.",
        signs=["mmcv.parallel", "mmcv.runner"],
    ),
]


def _register_layers() -> None:
    from compat.mmcv import _registry

    version = _registry.installed_version()
    _registry.register_layers(
        (each.registry, each.key, each.layer)
        for each in MANIFEST.registry_keys
        if each.registry and each.is_in_release(version)
    )


def _prepare_mmengine() -> None:
    """Fill mmengine's registry, by importing the ops, and let its checkpoints load."""
    from compat.mmcv._checkpoints import allow_mmengines_types

    import_module("compat.mmcv.ops")
    allow_mmengines_types()


def _prepare_mmcv_1() -> None:
    """Mend the wrappers that mmcv 1.x's runner trains through, and let its checkpoints load."""
    from compat.mmcv._checkpoints import allow_numpys_types
    from compat.mmcv._parallel_1x import mend_wrappers

    mend_wrappers()
    allow_numpys_types()


_FOCAL_LOSS = "mmdet.models.losses.focal_loss"


def _prepare_the_focal_loss() -> None:
    from compat.mmcv._mmdet_focal_loss import lead_to_the_op

    lead_to_the_op(_FOCAL_LOSS)


def _prepare_mmdeploy() -> None:
    from compat.mmcv._mmdeploy import keep_the_exporter_it_knows

    keep_the_exporter_it_knows()


def _prepare_npu_wrapper() -> None:
    from compat.mmcv._parallel_1x import mend_npu_wrapper

    mend_npu_wrapper()


# It has no `distribution`, because the installed mmcv or mmcv-lite still supplies the package.
MANIFEST = Manifest(
    name="mmcv",
    modules=["mmcv.ops", "mmcv._ext"],
    offered_whole=True,
    rest_is_portable=True,
    registry_keys=_REGISTRY_KEYS,
    ops=_OPS,
    early_ops=["deformable_attention", "sparse_conv"],
    # mmengine takes seconds to import, so these wait until the program needs it.
    after_import=[
        Hook("compat.mmcv.ops", _register_layers),
        Hook("mmengine", _prepare_mmengine),
        Hook(_FOCAL_LOSS, _prepare_the_focal_loss),
        Hook("mmdeploy.core", _prepare_mmdeploy),
        Hook("mmcv.parallel", _prepare_mmcv_1),
        Hook("mmcv.device.npu", _prepare_npu_wrapper),
    ],
    dependents=[
        "detrex",
        "mmaction",
        "mmagic",
        "mmcv.cnn.bricks.transformer",
        "mmdeploy",
        "mmdet",
        "mmdet3d",
        "mmocr",
        "mmpose",
        "mmrotate",
        "mmseg",
        "mmtrack",
        "mmyolo",
    ],
    old_releases=_OLD_RELEASES,
    insisting_on_a_gpu=[
        _FOCAL_LOSS,  # Its formula for a CPU refuses negative labels.
        "mmcv.runner.dist_utils",  # It divides by the number of GPUs.
        # These choose the device, and then refuse to train on several ranks if it is the CPU.
        "mmdet.utils.util_distribution",
        "mmseg.utils.util_distribution",
    ],
    loaded_with_package=["mmcv.ops"],
    loader="load_ext",
)
