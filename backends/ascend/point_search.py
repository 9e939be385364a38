"""Furthest-point sampling. The vendor's knn breaks ties in any order, so it is not used."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._layout import joined, pieces
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_POINTS = 383166 // 3  # In one call, over the whole batch.


def _declines(xyz: Tensor, count: int) -> Iterator[str]:
    yield from unfit_for("furthest_point_sampling", xyz)
    if xyz.shape[1] > _POINTS:
        yield f"a cloud has over {_POINTS} points"
    if not 0 < count <= xyz.shape[1]:
        yield "the count is 0, or more than there are points"


@backend.kernel(
    "furthest_point_sample",
    declines=_declines,
    needs=mx_driving,
    limits=f"a 910 only; up to {_POINTS} points in a cloud; a count from 1 to the number of points",
)
@on_its_device
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    xyz = xyz.float()
    usable = xyz.isfinite().all(2)
    first = usable.float().argmax(1, keepdim=True)
    # As a copy of the first finite point, one that is not finite is never the furthest.
    spare = xyz.gather(1, first[..., None].expand(-1, 1, 3)).nan_to_num(0, 0, 0)
    clouds = pieces(_shrunk(torch.where(usable[..., None], xyz, spare)), _POINTS // xyz.shape[1], 0)
    chosen = joined([mx_driving[""].furthest_point_sampling(part, count) for part in clouds], 0)
    # If point 0 is such a copy, it still leads, and the point that it stood for comes second.
    late = torch.where(chosen == 0, first.int(), chosen)[:, :-1]
    return torch.where(usable[:, :1], chosen, torch.cat([chosen[:, :1], late], 1))


def _shrunk(xyz: Tensor) -> Tensor:
    """The vendor caps squared distances at 1e10. Scaling by a power of two changes no choice."""
    for _ in range(2):
        xyz = torch.where(xyz.abs().amax((1, 2), keepdim=True) > 2**14, xyz * 2**-25, xyz)
    return xyz
