"""mx_driving's `dynamic_scatter` overruns its buffers on a full voxel, so other kernels reduce."""

from collections.abc import Iterator

from torch import Tensor

from compat.backends._shared.scatter.row_groups import group_by_cell, reduce_groups
from compat.backends._shared.scatter.segments import take_by_column
from compat.backends._shared.sparse.site_runs import sorted_sites
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device, unfit
from compat.backends.ascend.scatter._largest import MOST_ROWS, first_largest


def _declines(feats: Tensor, coors: Tensor, reduce_type: str) -> Iterator[str]:
    if reduce_type != "max":
        yield from unfit(feats, coors)
        return
    yield from unfit_for("scatter_max", feats, coors)
    if len(feats) > MOST_ROWS:
        yield "there are over 2^24 points"


@backend.kernel(
    "dynamic_scatter",
    declines=_declines,
    needs=mx_driving,
    limits="a maximum of up to 2^24 points; no empty tensor",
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
