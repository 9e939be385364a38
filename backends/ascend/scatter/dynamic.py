"""Dynamic scatter by `index_add` and mx_driving's `scatter_max`.

The vendor's own `dynamic_scatter` overruns its buffers on a full voxel.
"""

from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.scatter.row_groups import group_by_cell, reduce_groups
from compat.backends._shared.scatter.segments import take_by_column
from compat.backends._shared.sparse.site_runs import sorted_sites
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, has_recent_chip, missing_from_driving
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.scatter._largest import MOST_ROWS, first_largest


def _declines(feats: Tensor, coors: Tensor, reduce_type: str) -> tuple[str, ...]:
    return missing_from_driving("scatter_max", feats.device) if reduce_type == "max" else ()


@backend.kernel(
    "dynamic_scatter",
    needs=mx_driving,
    declines=_declines,
    limits=[
        NO_EMPTY_TENSOR,
        Limit(
            f"{RECENT_CHIP.text} for a maximum",
            lambda feats, reduce_type: reduce_type != "max" or has_recent_chip(feats),
        ),
        Limit(
            "up to 2^24 points for a maximum",
            lambda feats, reduce_type: reduce_type != "max" or len(feats) <= MOST_ROWS,
        ),
    ],
)
@on_its_device
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, voxels, (cells, point_voxels, counts) = group_by_cell(coors, sorted_sites)
    values = feats.float().index_select(0, rows)
    if reduce_type != "max":  # CANN's `index_add` runs on the vector cores.
        values = reduce_groups(values, voxels, counts, reduce_type)
    elif len(rows):
        values = take_by_column(values, first_largest(values, voxels, len(cells)))
    return values.to(feats.dtype), cells, point_voxels, counts
