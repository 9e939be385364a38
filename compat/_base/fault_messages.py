"""The messages of the checks on the device, which definitions and kernels share."""

BAD_CAMERA_LEVELS = (
    "deformable_aggregation: spatial_shape and scale_start_index must keep each level inside "
    "mc_ms_feat"
)
BAD_COUNTS = (
    "group_points: features_batch_cnt and indices_batch_cnt must hold counts that add up to the "
    "rows of features and of indices"
)
BAD_GROUP = "scatter or gather: index must lie between 0 and the number of groups"
BAD_INTERVALS = (
    "bev_pool: each interval must have points and a cell of the grid, and share neither with "
    "another"
)
BAD_KERNEL_LEVELS = (
    "geometric_kernel_attention: spatial_shapes must give each level a pixel, and "
    "level_start_index must keep each level inside value"
)
BAD_LEVELS = (
    "deformable_attention: spatial_shapes and level_start_index must keep each level inside "
    "value, and a layer's levels must add up to its length"
)
BAD_PLACES = "active_rotated_filter: indices must lie between 1 and a filter's size"
BAD_POINT_CELLS = "bev_pool: a point lies outside the grid"
BAD_POINTERS = "segment or gather: indptr must never fall, and must lie within the rows"
BAD_RANKS = "bev_pool: ranks_depth, ranks_feat and ranks_bev must lie inside their tensors"


def bad_image(op: str) -> str:
    """Return the message for an RoI whose image is not in the batch."""
    return f"{op}: an RoI names an image outside the batch"


def bad_index(op: str) -> str:
    """Return the message for an index that names no point."""
    return f"{op}: an index lies outside the points"


def bad_target(op: str) -> str:
    """Return the message for a target that names no class."""
    return f"{op}: a target lies outside the classes"
