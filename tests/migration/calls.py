"""A small call of each facade function that runs an op, and of each option that chooses one.

`FUNCTIONS` has lists of arguments by the function's name in its library, or by `module.name` where
two share one. Layers that are missing from the training catalogue, or that have such options, are
in `LAYERS`.
"""

from functools import partial
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch

import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat.cumm import tensorview
from compat.mmcv import ops
from compat.mmcv.ops import points_sampler, sparse_ops
from compat.mx_driving import Voxelization as DrivingVoxels
from compat.mx_driving.ops import sparse_functional as driving

from ..models.training.catalogue import RECIPES, Example, floats, maps, rois
from .mmdet3d_calls import CALLS as MMDET3D
from .openpcdet_calls import named_arguments

rand, zeros, ones = torch.rand, torch.zeros, torch.ones


def ints(*shape):
    return zeros(shape, dtype=torch.int32)


image, scores, cloud, features = maps(2), rand(3), rand(1, 9, 3), floats(1, 4, 9)
upright = torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6]])
turned, solid = rand(3, 5) + 1, rand(3, 7) + 1
corners = torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2]]) + rand(3, 1)
regions, turned_regions = rois(3), torch.cat([rois(3), rand(3, 1)], 1)
filters, taps, labels = floats(3, 4, 3, 3), ones(2, 2), torch.tensor([0, 1, 2])
cell, extent = torch.tensor([0.5] * 3), torch.tensor([0.0, 0, 0, 1, 1, 1])
counts = torch.tensor([9], dtype=torch.int32)
levels = torch.tensor([[2, 2]]), torch.tensor([0])
value, places, weights = rand(1, 4, 1, 2), rand(1, 3, 1, 1, 2, 2), rand(1, 3, 1, 1, 2)
attention = value, *levels, places, weights
kernel_attention = value, *levels, places.long(), weights
aggregation = (
    value[:, :, 0],
    levels[0][None],
    levels[1][None],
    places[..., 0, :],
    weights[:, :, None],
)
attention_gradients = rand(1, 3, 2), *map(torch.zeros_like, (value, places, weights))

sites = torch.tensor([[0, 0, 0, 0], [0, 1, 1, 1]], dtype=torch.int32)
rows, sparse_filters = floats(2, 4), floats(3, 3, 3, 4, 4)
tables = sparse_ops.get_indice_pairs(sites, 1, [3] * 3, subm=True)[1:]
by_tables = rows, sparse_filters, *tables, 2
window = [3] * 3, 4, 1, [3] * 3, [1] * 3, [1] * 3, [1] * 3, 1, None
strided, _, starts, order, _ = driving.indice_conv(rows, sites, sparse_filters, *window)
way_back = SimpleNamespace(
    unique_indices_offset=starts, sorted_idx_to_former_indices=order, origin_indices=sites
)
pooled = zeros(3, 2, 2, 2, 4), ints(3, 2, 2, 2, 8), ints(3, 2, 2, 2, 4)

_MMCV = {
    "active_rotated_filter": [(floats(2, 3, 1, 2, 2), ints(1, 2, 2, 2) + 1)],
    "assign_score_withk": [(rand(1, 9, 2, 3), *rand(2, 1, 9, 3, 4), ints(1, 9, 2).long())],
    "ball_query": [(0, 1, 2, cloud, cloud), (0, 1, 2, cloud[0], cloud[0], counts, counts)],
    "batched_nms": [
        (boxes, scores, labels, {"type": kind, "iou_threshold": 0.5})
        for kind, boxes in [
            ("nms", upright),
            ("soft_nms", upright),
            ("nms_rotated", turned),
            ("nms_quadri", corners),
        ]
    ],
    "bbox_overlaps": [(upright, upright)],
    "bezier_align": [(image, torch.cat([regions, rand(3, 12)], 1), 2)],
    "bias_act": [(image, rand(4), 1, "relu", None, 1, 5)],
    "bias_leakyrelu_ref": [(image, rand(4))],
    "border_align": [(image, rand(2, 36, 4), 2)],
    "box_iou_quadri": [(corners, corners)],
    "box_iou_rotated": [(turned, turned, "iou", False)],
    "boxes_iou3d": [(solid, solid)],
    "boxes_iou_bev": [(turned, turned)],
    "boxes_overlap_bev": [(solid, solid)],
    "carafe": [(image, rand(2, 9, 12, 12), 3, 1, 2)],
    "carafe_naive": [(image, rand(2, 9, 12, 12), 3, 1, 2)],
    "chamfer_distance": [(rand(1, 3, 2), rand(1, 4, 2))],
    "contour_expand": [(ones(2, 3, 3).byte(), ints(3, 3) + 1, 0, 2)],
    "convex_giou": [(rand(3, 18), corners)],
    "convex_iou": [(rand(3, 18), corners)],
    "CorrelationFunction": [(image, image, 1, 1, 1, 1)],
    "deform_conv2d": [(image, maps(2, 18), filters, 1, 1)],
    "deform_roi_pool": [(image, regions, None, 2)],
    "diff_iou_rotated_2d": [(turned[None], turned[None])],
    "diff_iou_rotated_3d": [(solid[None], solid[None])],
    "downsample2d": [(image, taps)],
    "dynamic_point_to_voxel_backward": [
        (zeros(2, 4), ones(1, 4), ones(2, 4), ones(1, 4), ints(2), ints(1) + 2, "max")
    ],
    "dynamic_point_to_voxel_forward": [(rows, ints(2, 3), "max")],
    "dynamic_scatter": [(rows, ints(2, 3))],
    "dynamic_voxelize_forward": [(cloud[0], cell, extent, ints(9, 3))],
    "filter2d": [(image, taps)],
    "filtered_lrelu": [(image, taps, taps)],
    "furthest_point_sample": [(cloud, 2)],
    "furthest_point_sample_with_dist": [(rand(1, 9, 9), 2)],
    "fused_bias_leakyrelu": [(image, rand(4))],
    "fused_indice_conv": [(rows, sparse_filters, rand(4), *tables, 2, False, True)],
    "gather_points": [(features, ints(1, 2))],
    "get_indice_pairs": [(sites, 1, [3] * 3)],
    "grouping_operation": [
        (features, ints(1, 2, 2)),
        (floats(9, 4), ints(9, 2), counts, counts),
    ],
    "hard_voxelize_forward": [
        (cloud[0], cell, extent, zeros(9, 2, 3), ints(9, 3), ints(9), ints(), 2, 9)
    ],
    "indice_conv": [by_tables],
    "indice_conv_backward": [(rows, sparse_filters, ones(2, 4), *tables)],
    "indice_inverse_conv": [by_tables],
    "indice_maxpool": [(rows, *tables, 2)],
    "indice_maxpool_backward": [(rows, rows, ones(2, 4), *tables)],
    "indice_subm_conv": [by_tables],
    "iou3d_nms3d_forward": [(solid, ints(3), ints(), 0.5)],
    "knn": [(2, cloud)],
    "masked_conv2d": [(image, ones(2, 6, 6), filters, rand(3), 1)],
    "min_area_polygons": [(rand(3, 18),)],
    "modulated_deform_conv2d": [(image, maps(2, 18), maps(2, 9), filters, None, 1, 1)],
    "ms_deform_attn_backward": [(*attention, *attention_gradients, 1)],
    "ms_deform_attn_forward": [(*attention, 1)],
    "multi_scale_deformable_attn_pytorch": [(value, levels[0], places, weights)],
    "MultiScaleDeformableAttnFunction": [attention],
    "nms": [(upright, scores, 0.5)],
    "nms3d": [(solid, scores, 0.5)],
    "nms3d_normal": [(solid, scores, 0.5)],
    "nms_bev": [(turned, scores, 0.5)],
    "nms_match": [(torch.cat([upright, scores[:, None]], 1), 0.5)],
    "nms_normal_bev": [(turned, scores, 0.5)],
    "nms_quadri": [(corners, scores, 0.5)],
    "nms_rotated": [(turned, scores, 0.5)],
    "NMSop": [(upright, scores, 0.5, 0, 0, -1)],
    "oriented_box_intersection_2d": [(corners.view(1, 3, 4, 2),) * 2],
    "pixel_group": [
        (rand(3, 3), ones(3, 3).bool(), rand(3, 3, 2), ints(3, 3) + 1, ones(3, 3).byte(), 2, 1.0)
    ],
    "points_in_boxes_all": [(cloud, solid[None])],
    "points_in_boxes_cpu": [(cloud, solid[None])],
    "points_in_boxes_part": [(cloud, solid[None])],
    "points_in_polygons": [(rand(4, 2), corners)],
    "prroi_pool": [(image, regions, 2)],
    "psa_mask": [(image, 0, (2, 2))],
    "riroi_align_rotated": [(image, turned_regions, 2, 1.0, 2, 4)],
    "roi_align": [(image, regions, 2), (image, regions, 2, 1.0, 0, "max")],
    "roi_align_rotated": [(image, turned_regions, 2, 1.0)],
    "roi_pool": [(image, regions, 2)],
    "RoIAwarePool3dFunction": [(solid, cloud[0], floats(9, 4), 2, 8, 0)],
    "RoIPointPool3dFunction": [(cloud, floats(1, 9, 4), solid[None], 3)],
    "rotated_feature_align": [(image, rand(2, 6, 6, 5))],
    "sigmoid_focal_loss": [(floats(3, 4), labels)],
    "soft_nms": [(upright, scores)],
    "softmax_focal_loss": [(floats(3, 4), labels)],
    "SoftNMSop": [(upright, scores, 0.5, 0.5, 0.01, 1, 0)],
    "SyncBatchNormFunction": [(image, None, None, None, None, 0.1, 1e-5, None, 1, "default")],
    "three_interpolate": [(features, ints(1, 2, 3), rand(1, 2, 3))],
    "three_nn": [(cloud, cloud)],
    "tin_shift": [(floats(2, 3, 4, 2), ints(2, 2))],
    "upfirdn2d": [(image, taps)],
    "upsample2d": [(image, taps)],
    "voxelization": [(cloud[0], cell.tolist(), extent.tolist(), most) for most in (2, -1)],
}
_AS_IN_MMCV = """
    border_align box_iou_quadri box_iou_rotated boxes_overlap_bev deform_conv2d diff_iou_rotated_2d
    dynamic_scatter furthest_point_sample_with_dist knn modulated_deform_conv2d nms3d nms3d_normal
    sigmoid_focal_loss three_interpolate three_nn
"""
_on_a_map = 1, 0.1, 2, 0.5, 0.5, 0, 0, 8, 8
_MX_DRIVING = {
    "deformable_aggregation": [aggregation],
    "geometric_kernel_attention": [attention],
    **{name: _MMCV[name] for name in _AS_IN_MMCV.split()},
    "assign_score_withk": [(*_MMCV["assign_score_withk"][0], "sum")],
    "boxes_iou_bev": [(solid, solid)],
    "cal_anchors_heading": [(rand(1, 2, 3, 2),)],
    "cartesian_to_frenet": [(rand(1, 3, 2), rand(1, 4, 2))],
    "cylinder_query": [(1, -1, 1, 2, cloud, cloud, rand(1, 9, 9))],
    "furthest_point_sampling": [(cloud, 2)],
    "fused_adamw_custom": [(*rand(5, 3), 0.1, 0.9, 0.9, 0, 1e-8, 1, True)],
    "graph_softmax": [(floats(3, 4), labels)],
    "grid_sampler2d_v2": [(image, rand(2, 3, 3, 2))],
    "grid_sampler3d_v1": [(image[None], rand(1, 2, 2, 2, 3))],
    "group_points": [(features, ints(1, 2, 2))],
    "hungarian_match": [(turned,)],
    "hypot": [(rows, rows)],
    "nms3d_on_sight": [(solid, scores, 1)],
    "nms_rotated_dist": [(turned, scores, 0.2)],
    "npu_add_relu": [(rows, rows)],
    "npu_assign_target_of_single_head": [(solid, labels, 2, 1, 0.1, 2, cell, extent, [8, 8])],
    "npu_batch_matmul": [(rand(2, 4, 4), rand(2, 4, 1))],
    "npu_draw_gaussian_to_heatmap": [(labels, labels, ints(2, 3), labels, 8, 8, 2)],
    "npu_fake_tensor_quant": [(cloud, ones(1))],
    "npu_fake_tensor_quant_inplace": [(rand(3), ones(1))],
    "npu_fake_tensor_quant_with_axis": [(cloud, ones(3), 2)],
    "npu_fft_conv1d": [(features, floats(4, 3))],
    "npu_fused_bias_leaky_relu": [(image, rand(4))],
    "npu_gaussian": [(solid, *_on_a_map)],
    "npu_index_select": [(turned, 0, labels)],
    "npu_max_pool2d": [(image, 3, 2, 1)],
    "npu_points_in_box": [(solid[None], cloud)],
    "npu_rotated_iou": [(turned[None], turned[None])],
    "npu_rotated_overlaps": [(turned[None], turned[None])],
    "npu_unique": [(labels,)],
    "pixel_group": _MMCV["pixel_group"],
    "points_in_box": [(solid[None], cloud)],
    "points_in_boxes_all": [(solid[None], cloud)],
    "radius": [(cloud[0], cloud[0], *torch.tensor([[0, 9]] * 2), 1, 2)],
    "roi_align_rotated": [(image, turned_regions, 1, 1, 2, 2)],
    "roiaware_pool3d": [(solid, cloud[0], floats(9, 4), 2, 8, 0)],
    "roipoint_pool3d": [(3, cloud, floats(1, 9, 4), solid[None])],
    **{f"scatter_{name}": [(floats(3, 4), labels)] for name in ("add", "max", "mean")},
    "unique_voxel": [(labels,)],
    "voxelization": [(cloud[0], cell.tolist(), extent.tolist(), most, 9) for most in (2, -1)],
    "indice_conv": [(rows, sites, sparse_filters, *window)],
    "indice_inverse_conv": [(strided.detach(), sparse_filters, 4, 4, [3] * 3, way_back)],
    "indice_subm_conv": [(rows, sites, sparse_filters, None, *window)],
    "multi_scale_deformable_attn": [attention],
    "MultiScaleDeformableAttnFunction": [attention],
    "npu_multi_scale_deformable_attn_function": [attention],
}
frustum = floats(1, 1, 2, 1, 1), floats(1, 1, 1, 1, 4)
ranks, intervals, bev_shape = (ints(2),) * 3, (ints(1), ints(1) + 2), (1, 1, 2, 2, 4)
_BEV_POOLS = {
    "bev_pool": [(rows, ints(2, 4), *bev_shape[:4])],
    "bev_pool_v2": [(*frustum, *ranks, bev_shape, *intervals)],
    "bev_pool_v3": [(*frustum, *ranks, bev_shape), (None, rows, None, None, ints(2, 4), bev_shape)],
    "BEVPoolV2": [(*frustum, *ranks, bev_shape, *intervals)],
    "npu_voxel_pooling_train": [(ints(1, 2, 3), rows[None], (2, 2, 1))],
}
_BEVDET = {
    "bev_pool_v2_forward": [(*frustum, zeros(bev_shape), *ranks, *intervals[::-1])],
    "bev_pool_v2_backward": [
        (ones(bev_shape), *map(torch.zeros_like, frustum), *frustum, *ranks, *intervals[::-1])
    ],
}
columns = 2, 2, 1
_BEVDEPTH = {
    "voxel_pooling_train_forward_wrapper": [
        (1, 2, 4, *columns, ints(1, 2, 3), rows[None], zeros(1, 2, 2, 4), ints(1, 2, 3))
    ],
    "voxel_pooling_inference_forward_wrapper": [
        (*[1] * 6, *columns, ints(*[1] * 5, 3), *rand(2, 1, 1, 1, 1), zeros(1, 2, 2, 1))
    ],
}
_KITTI = {"rotate_iou_gpu_eval": [(rand(3, 5).detach().numpy(), rand(2, 5).detach().numpy())]}
_OPENPCDET = {
    **{entry: [given.values()] for entry, given in named_arguments().items()},
    "boxes_aligned_iou_bev_cpu": [(solid, solid, zeros(3))],
    "boxes_aligned_overlap_bev_gpu": [(solid, solid, zeros(3))],
    "boxes_iou_bev_gpu": [(solid, solid, zeros(3, 3))],
    "boxes_overlap_bev_gpu": [(solid, solid, zeros(3, 3))],
    "forward": [(solid, cloud[0], rand(9, 4), *reversed(pooled), 0)],
    "nms_cpu": [(solid, ints(3), 0.5)],
    "nms_gpu": [(solid, ints(3), 0.5)],
    "nms_normal_gpu": [(solid, ints(3), 0.5)],
    "points_in_boxes_cpu": [(solid, cloud[0], ints(3, 9))],
    "points_in_boxes_gpu": [(solid[None], cloud, ints(1, 9))],
}
_REDUCTIONS = ["sum", "add", "mean", "min", "max"]
_BY_INDEX = [
    *["scatter_mul", "segment_coo"],
    *[f"scatter_{name}" for name in [*_REDUCTIONS, "softmax", "log_softmax", "logsumexp", "std"]],
    *[f"segment_{name}_coo" for name in _REDUCTIONS],
]
_BY_POINTERS = ["segment_csr", *[f"segment_{name}_csr" for name in _REDUCTIONS]]
_TORCH_SCATTER = {
    **{name: [(floats(3), labels)] for name in [*_BY_INDEX, "gather_coo", *_BY_POINTERS]},
    "scatter": [(floats(3), labels, 0, None, None, reduce) for reduce in ("sum", "mul")],
    "gather_csr": [(floats(2), labels)],
    "broadcast": [(labels, floats(3, 2), 0)],
}
tokens, ends = floats(3, 1, 4), torch.tensor([0, 3], dtype=torch.int32)
qkv, both_ends, band = floats(3, 3, 1, 4), (ends, ends, 3, 3), (1, True, -1, -1, 0, None, False)
batch, no_buffers = tokens[None], (None, None, None)
with_a_cache, angles = (batch, *rand(2, 1, 4, 1, 4), batch, batch), rand(2, 4, 2)


def _passes_of_flash_attn():
    forward = {"": (*[batch] * 3, 0, *band), "varlen_": (*[tokens] * 3, *both_ends, 0, *band)}
    given = {
        "": (*[batch] * 5, rand(1, 1, 3), *no_buffers),
        "varlen_": (*[tokens] * 5, rand(1, 3), *no_buffers, *both_ends),
    }
    for kind, arguments in forward.items():
        yield f"_flash_attn_{kind}forward", [arguments]
        state = torch.get_rng_state()
        yield f"_flash_attn_{kind}backward", [(*given[kind], p, *band, state) for p in (0, 0.5)]


_FLASH_ATTN = {
    **dict(_passes_of_flash_attn()),
    "flash_attn_func": [(batch, batch, batch)],
    "flash_attn_kvpacked_func": [(batch, qkv[None, :, 1:])],
    "flash_attn_qkvpacked_func": [(qkv[None],)],
    "flash_attn_with_kvcache": [(*with_a_cache, *angles, 1)],
    "apply_rotary": [(batch, *angles)],
    "apply_rotary_emb": [(batch, *angles)],
    "apply_rotary_emb_torch": [(batch, *angles[:, 1:])],
    "apply_rotary_emb_kv_": [(qkv[None, :, 1:], *angles)],
    "apply_rotary_emb_qkv_": [(qkv[None], *angles)],
    "layer_norm": [(tokens, ones(4), None, 1e-5)],
    "rms_norm": [(tokens, ones(4), 1e-5)],
    "dropout_add_layer_norm": [(tokens, tokens, ones(4), None, 0, 1e-5)],
    "dropout_add_rms_norm": [(tokens, tokens, ones(4), None, 0, 1e-5)],
    "layer_norm_fn": [
        (tokens, ones(4), *[None] * 5, 1e-5, 0, None, 0, 0, 0, rms) for rms in (0, 1)
    ],
    "rms_norm_fn": [(tokens, ones(4), None)],
}
_FLASH_ATTN_3 = {
    "flash_attn_func": [(batch, batch, batch)],
    "flash_attn_qkvpacked_func": [(qkv[None],)],
    "flash_attn_varlen_func": [(tokens, tokens, tokens, *both_ends)],
    "flash_attn_with_kvcache": [(*with_a_cache, None, *angles, 1)],
    "_flash_attn_forward": [
        (*with_a_cache, *[None] * 6, ends[:1], *[None] * 5, *angles, *[None] * 5, True)
    ],
    "_flash_attn_backward": [(*[batch] * 5, rand(1, 1, 3), *[None] * 10, True)],
}
_XFORMERS = {
    **{
        f"memory_efficient_attention{kind}": [(batch, batch, batch)]
        for kind in ("", "_forward", "_forward_requires_grad", "_partial")
    },
    "memory_efficient_attention_backward": [
        (batch, batch, rand(1, 1, 3), batch, batch, batch, bias) for bias in (None, rand(3, 3))
    ],
}
for _kind in ("varlen", "unpadded"):
    _FLASH_ATTN |= {
        f"flash_attn_{_kind}_func": [(tokens, tokens, tokens, *both_ends, 0)],
        f"flash_attn_{_kind}_kvpacked_func": [(tokens, qkv[:, 1:], *both_ends, 0)],
        f"flash_attn_{_kind}_qkvpacked_func": [(qkv, ends, 3, 0)],
    }
stack, groups, pairs = cloud[0], ints(9, 2), (ints(3), ints(3))
_POINTOPS = {
    "aggregation": [(floats(9, 4), floats(9, 2, 4), floats(9, 2, 2), groups)],
    "attention_fusion_step": [(floats(3, 2), floats(9, 2, 4), *pairs)],
    "attention_relation_step": [(floats(9, 2, 4), floats(9, 2, 4), floats(4), *pairs)],
    "ball_query": [(2, 1, 0, stack, counts)],
    "ball_query_and_group": [(floats(9, 4), stack, counts, None, None, None, 1, 0, 2)],
    "batch2offset": [(ints(9),)],
    "farthest_point_sampling": [(stack, counts, counts)],
    "grouping": [(groups, floats(9, 4), stack)],
    "grouping2": [(floats(9, 4), groups)],
    "interpolation": [(stack, stack, floats(9, 4), counts, counts)],
    "interpolation2": [(stack, stack, floats(9, 4), counts, counts)],
    "knn_query": [(2, stack, counts)],
    "knn_query_and_group": [(floats(9, 4), stack, counts, None, None, None, 2)],
    "offset2batch": [(counts,)],
    "query_and_group": [(2, stack, stack, floats(9, 4), None, counts, counts)],
    "random_ball_query": [(2, 1, 0, stack, counts)],
    "subtraction": [(floats(9, 4), floats(9, 4), groups)],
}
_POINTGROUP_OPS = {
    "ballquery_batch_p": [(stack, ints(9), torch.tensor([0, 9]), 0.5, 3)],
    "bfs_cluster": [(ints(9), ints(3), groups, 1)],
}

_TORCH_CLUSTER = {
    "fps": [(cloud[0],)],
    "graclus_cluster": [(labels, labels.flip(0))],
    "knn": [(cloud[0], cloud[0], 2)],
    "knn_graph": [(cloud[0], 2)],
    "nearest": [(cloud[0], cloud[0])],
    "radius": [(cloud[0], cloud[0], 0.5)],
    "radius_graph": [(cloud[0], 0.5)],
    "random_walk": [(labels, labels.flip(0), labels, 2)],
}
outlines, ranking, close = corners.view(3, 4, 2).numpy(), labels.numpy(), ones(3, 3).numpy()
_SPCONV = {
    "nms": [(upright, scores, -1, -1, 0.5, 0)],
    "non_max_suppression": [(upright.numpy(), ints(3).numpy(), 0.5)],
    "non_max_suppression_cpu": [(upright.numpy(), ranking, 0.5)],
    "points_to_voxel": [(cloud[0].numpy(), cell.tolist(), extent.tolist(), None)],
    "rbbox_intersection": [(outlines, outlines, close, 0)],
    "rbbox_iou": [(outlines, outlines, close, 0)],
    "rbbox_iou_loss": [(outlines, outlines)],
    "rotate_non_max_suppression_cpu": [(outlines, ranking, close, 0.5)],
}

gates, routed, one_each = floats(3, 3), torch.eye(3).bool(), torch.tensor([1, 1, 1])
_EXPERTS = {
    "fused_compute_score_for_moe_aux_loss": [(gates, 1, "softmax")],
    "fused_moe_aux_loss": [(gates, one_each, 3, 3, 1, 0.1)],
    "fused_topk_with_score_function": [(gates, 1, False, None, None, None, "softmax", None)],
    "moe_permute": [(gates, routed, 3)],
    "moe_permute_and_pad_with_probs": [(gates, gates, routed, one_each, 2)],
    "moe_permute_with_probs": [(gates, gates, routed, 3)],
    "moe_sort_chunks_by_index": [(gates, one_each, labels)],
    "moe_sort_chunks_by_index_with_probs": [(gates, scores, one_each, labels)],
    "moe_unpermute": [(gates, labels[:, None].int())],
}
FUNCTIONS = {
    "apex": {"wgrad_gemm_accum_fp32": [(rand(2, 3).half(), rand(2, 4).half(), rand(4, 3))]},
    "bevdepth": _BEVDEPTH,
    "bevdet": _BEVDET,
    "flash_attn": _FLASH_ATTN,
    "flash_attn_3": _FLASH_ATTN_3,
    "xformers": _XFORMERS,
    "mindspeed": {"npu_rotary_position_embedding": [(floats(3, 1, 2, 4), *rand(2, 3, 1, 1, 4))]},
    "maptr": {
        "geometric_kernel_attn_cuda_forward": [(*kernel_attention, 1)],
        "geometric_kernel_attn_cuda_backward": [(*kernel_attention, rand(1, 3, 2), 1)],
    },
    "mmcv": _MMCV,
    "mmdet3d": _KITTI
    | MMDET3D
    | {name: _OPENPCDET[name] for name in _OPENPCDET if "bev_pool" in name},
    "mx_driving": _MX_DRIVING | _BEV_POOLS,
    "openpcdet": _OPENPCDET | _KITTI,
    "pointgroup_ops": _POINTGROUP_OPS,
    "pointops": _POINTOPS,
    "sparse4d": {
        "deformable_aggregation_forward": [aggregation],
        "deformable_aggregation_backward": [
            (*aggregation, rand(1, 3, 2), *[zeros(aggregation[i].shape) for i in (0, 3, 4)])
        ],
    },
    "spconv": _SPCONV,
    "torch_cluster": _TORCH_CLUSTER,
    "torch_scatter": _TORCH_SCATTER,
    "transformer_engine": {
        "apply_rotary_pos_emb": [(floats(3, 1, 2, 4), rand(3, 1, 1, 4))],
        "apply_fused_qkv_rotary_pos_emb": [(floats(3, 1, 2, 6), *rand(2, 3, 1, 1, 2), [2, 2, 2])],
        **_EXPERTS,
    },
}


def _voxelize(generator, axes):
    points = rand(9, axes)
    built = generator([0.5] * axes, [0] * axes + [1] * axes, axes, 9, 2)
    if generator is spconv.utils.PointToVoxel:
        return built(points)
    run = built.point_to_voxel_hash if "GPU" in generator.__name__ else built.point_to_voxel
    return run(tensorview.from_numpy(points.numpy()))


def _voxelize_as_in_spconv_1(generator):
    return generator(cell.tolist(), extent.tolist(), 2).generate(cloud[0].numpy())


def _in_each_recipe(context, keyword):
    for recipe in RECIPES.values():
        with context(enabled=True, **{keyword: recipe}):
            output = te.Linear(32, 32)(floats(32, 32))
        output.sum().backward()


def _count_a_files_voxels(count):
    with NamedTemporaryFile() as scan:
        rand(9, 5).numpy().tofile(scan.name)
        return count("", scan.name, [], 1)


# These take more than one call. Each is given the class or function.
SCRIPTS = {
    "mx_driving": {"get_voxel_number_from_mean_vfe": _count_a_files_voxels},
    "pointgroup_ops": {"Clustering": lambda build: build([], labels).cluster(stack, rand(9, 3))},
    "spconv": {
        "PointToVoxel": partial(_voxelize, axes=3),
        **{f"Point2VoxelCPU{axes}d": partial(_voxelize, axes=axes) for axes in range(1, 5)},
        **{f"Point2VoxelGPU{axes}d": partial(_voxelize, axes=axes) for axes in range(1, 5)},
        **dict.fromkeys(["VoxelGenerator", "VoxelGeneratorV2"], _voxelize_as_in_spconv_1),
    },
    "transformer_engine": {
        "autocast": partial(_in_each_recipe, keyword="recipe"),
        "fp8_autocast": partial(_in_each_recipe, keyword="fp8_recipe"),
    },
}


def _into_main_grad(module, *inputs):
    for parameter in module.parameters():
        parameter.main_grad = torch.zeros_like(parameter)
    with torch.autocast("cpu"):
        return module(*inputs)


def _layers():
    def on_points(n):
        return cloud, features

    yield Example(partial(ops.QueryAndGroup, None, 3), lambda n: (cloud, cloud, features))
    yield Example(partial(ops.SAConv2d, 4, 3, 3, 1, 1, use_deform=True), lambda n: [maps(n)])
    yield Example(partial(ops.Voxelization, cell.tolist(), extent.tolist(), -1), lambda n: cloud)
    yield Example(partial(DrivingVoxels, cell.tolist(), extent.tolist(), -1), lambda n: cloud)
    for sampler in ("DFPSSampler", "FFPSSampler", "FSSampler"):
        build = getattr(points_sampler, sampler)
        yield Example(build, on_points, lambda module, *inputs: module(*inputs, 2))
    for layer in (te.LayerNormLinear, te.LayerNormMLP):
        yield Example(partial(layer, 8, 8, normalization="RMSNorm"), lambda n: [floats(n, 8)])
    for layer in vars(te.ops.basic.activation).values():
        if getattr(layer, "__name__", "").endswith("LU"):
            yield Example(partial(layer, cache_quantized_input=True), lambda n: [floats(n, 8)])
    for block in (partial(te.MultiheadAttention, 8, 2), partial(te.TransformerLayer, 8, 8, 2)):
        for recipe in RECIPES.values():
            yield Example(block, lambda n: [floats(3, n, 8)], recipe=recipe)
    for layer in (te.ops.Linear, te.ops.BasicLinear):
        for recipe in RECIPES.values():
            yield Example(partial(layer, 8, 8), lambda n: [floats(n, 8)], recipe=recipe)
        build = partial(layer, 8, 8, accumulate_into_main_grad=True)
        yield Example(build, lambda n: [floats(n, 8)], _into_main_grad)
    for layer in (te.Linear, te.LayerNormLinear, te.LayerNormMLP):
        build = partial(layer, 8, 8, fuse_wgrad_accumulation=True)
        yield Example(build, lambda n: [floats(n, 8)], _into_main_grad)
    for block in (partial(te.MultiheadAttention, 8, 2), partial(te.TransformerLayer, 8, 8, 2)):
        build = partial(block, fuse_wgrad_accumulation=True, fuse_qkv_params=True)
        yield Example(build, lambda n: [floats(3, n, 8)], _into_main_grad)
    build = partial(te.GroupedLinear, 2, 8, 8, fuse_wgrad_accumulation=True)
    yield Example(build, lambda n: [floats(n, 8), torch.tensor([n, 0])], _into_main_grad)


LAYERS = list(_layers())
