"""A small, right call of each entry of mmdet3d's extensions, by `entry` or `module.entry`."""

import torch

from compat._extensions.mmdet3d import sparse_conv_ext

from .openpcdet_calls import floats, ints, named_arguments

_SHARED = {
    name.partition(".")[2]: tuple(given.values())
    for name, given in named_arguments().items()
    if name.startswith("pointnet2_batch_cuda.")
}
_cloud, _centres, _solid = torch.rand(2, 9, 3), torch.rand(2, 5, 3), torch.rand(2, 3, 7) + 1
_flat = torch.tensor([[0.0, 0, 2, 1, 0.3], [1, 0, 3, 2, -0.2]])
_grid = [0.5] * 3, [0, 0, 0, 1, 1, 1]
_sizes = 2, 9, 5, 4, 3, 6, 0
_kernels = floats(2, 9, 4, 6), floats(2, 9, 4, 6), floats(2, 5, 3, 4)
_layer = 1, [2] * 3, [4] * 3, [2] * 3, [2] * 3, [0] * 3, [1] * 3, [0] * 3, 0, 0
_sites = torch.tensor([[0, 0, 0, 0], [0, 3, 3, 3]], dtype=torch.int32)
_tables = sparse_conv_ext.get_indice_pairs_3d(_sites, *_layer)[1:]
_rows, _filters = floats(2, 4), floats(2, 2, 2, 4, 4)

_CALLS = {
    **_SHARED,
    "furthest_point_sampling_wrapper": _SHARED["farthest_point_sampling_wrapper"],
    "group_points_ext.forward": _SHARED["group_points_wrapper"],
    "group_points_ext.backward": _SHARED["group_points_grad_wrapper"],
    "ball_query_wrapper": (2, 9, 5, 0.1, 0.5, 3, _centres, _cloud, ints(2, 5, 3)),
    "furthest_point_sampling_with_dist_wrapper": (
        *(2, 9, 5, floats(2, 9, 9)),
        *(floats(2, 9), ints(2, 5)),
    ),
    "knn_wrapper": (2, 9, 5, 3, _cloud, _centres, ints(2, 5, 3), floats(2, 5, 3)),
    "assign_score_withk_forward_wrapper": (*_sizes, *_kernels, ints(2, 5, 3), floats(2, 6, 5, 3)),
    "assign_score_withk_backward_wrapper": (
        *(*_sizes, floats(2, 6, 5, 3), *_kernels, ints(2, 5, 3)),
        *map(torch.zeros_like, _kernels),
    ),
    "boxes_iou_bev_gpu": (_flat, _flat, floats(2, 2)),
    "boxes_overlap_bev_gpu": (_flat, _flat, floats(2, 2)),
    "nms_gpu": (_flat, ints(2), 0.5, None),
    "nms_normal_gpu": (_flat, ints(2), 0.5, None),
    "points_in_boxes_all": (_solid, _cloud, ints(2, 9, 3)),
    "points_in_boxes_batch": (_solid, _cloud, ints(2, 9, 3)),
    "points_in_boxes_cpu": (_solid[0], _cloud[0], ints(3, 9)),
    "points_in_boxes_gpu": (_solid, _cloud, ints(2, 9)),
    "points_in_boxes_part": (_solid, _cloud, ints(2, 9)),
    "roiaware_pool3d_ext.forward": (
        *(_solid[0], _cloud[0], floats(9, 4), ints(3, 2, 2, 2, 4)),
        *(ints(3, 2, 2, 2, 8), floats(3, 2, 2, 2, 4), 0),
    ),
    "roipoint_pool3d_ext.forward": (_cloud, _solid, _cloud, floats(2, 3, 4, 6), ints(2, 3)),
    "hard_voxelize": (_cloud[0], floats(8, 2, 3), ints(8, 3), ints(8), *_grid, 2, 8),
    "dynamic_voxelize": (_cloud[0], ints(9, 3), *_grid),
    "dynamic_point_to_voxel_forward": (_cloud[0], ints(9, 3), "max"),
    "dynamic_point_to_voxel_backward": (
        *(floats(9, 3), floats(1, 3), _cloud[0], floats(1, 3)),
        *(ints(9), ints(1) + 9, "max"),
    ),
    "get_indice_pairs_3d": (_sites, *_layer),
    "get_indice_pairs_grid_3d": (_sites, ints(8), *_layer),
    "indice_conv_fp32": (_rows, _filters, *_tables, 2, 0, 0),
    "indice_conv_backward_fp32": (_rows, _filters, _rows, *_tables, 0, 0),
    "fused_indice_conv_fp32": (_rows, _filters, floats(4), *_tables, 2, 0, 0),
    "indice_maxpool_fp32": (_rows, *_tables, 2),
    "indice_maxpool_backward_fp32": (_rows, _rows, _rows, *_tables),
}
CALLS = {entry: [arguments] for entry, arguments in _CALLS.items()}
