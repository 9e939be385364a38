"""PointGroup's lists of neighbours by mx_driving's `radius`, which takes only small samples."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.points.search_corrections import pointers
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_IN_A_SAMPLE, _MOST_SAMPLES = 512, 1024


def _has_small_samples(point_counts: Tensor) -> bool:
    return len(point_counts) <= _MOST_SAMPLES and int(point_counts.max()) <= _MOST_IN_A_SAMPLE


@backend.kernel(
    "ball_lists",
    needs=mx_driving,
    declines=declines_without("radius"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit(
            f"up to {_MOST_SAMPLES:,} samples of up to {_MOST_IN_A_SAMPLE} points",
            _has_small_samples,
        ),
    ],
)
@on_its_device
def ball_lists(
    xyz: Tensor, point_counts: Tensor, radius: float, most: int
) -> tuple[Tensor, Tensor]:
    cloud, samples = xyz.float(), pointers(point_counts, xyz.device, torch.int32)
    room = min(most, int(point_counts.max()))
    owners, neighbours = mx_driving[""].radius(cloud, cloud, samples, samples, radius, room)
    rows = torch.arange(len(xyz) + 1, dtype=torch.int32, device=xyz.device)
    starts = torch.searchsorted(owners.contiguous(), rows, out_int32=True)
    return neighbours.clone(), torch.stack([starts[:-1], starts.diff()], 1)
