"""Fits clouds to the vendors' searches, which need finite points that are not too far apart."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

# The kernels cap squared distances at 1e10. Points within the first of these stay under that, even
# from the second.
_REACH, _BEYOND = 2.0**14, 8e4


def scaled_within_reach(xyz: Tensor) -> Tensor:
    """Scale down each finite cloud that is too wide, by a power of two, which changes no choice."""
    for _ in range(2):
        xyz = torch.where(xyz.abs().amax((1, 2), keepdim=True) > _REACH, xyz * 2**-25, xyz)
    return xyz


def within_reach(first: Tensor, second: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return each of two clouds, scaled alike, with flags of its usable points.

    The points that are huge or not finite are moved beyond all the others.
    """
    both = torch.cat([first.float(), second.float()], 1)
    usable = (both.abs() < 2**63).all(2, keepdim=True)
    both = scaled_within_reach(torch.where(usable, both, 0))
    both[..., :1] += _BEYOND * ~usable
    sizes = [first.shape[1], second.shape[1]]
    clouds = map(Tensor.contiguous, both.split(sizes, 1))
    return list(zip(clouds, usable.split(sizes, 1), strict=True))


def nearest_by(
    search: Callable[[Tensor, Tensor, int], Tensor], xyz: Tensor, centres: Tensor, k: int
) -> Tensor:
    """Return the k nearest points to each centre, as indices `[batch, centres, k]`.

    `search` may need at least k points, and distances that are finite and capped.
    """
    (xyz, _), (centres, usable) = within_reach(xyz, centres)
    found = min(k, xyz.shape[1])
    firsts = torch.arange(found, dtype=torch.int32, device=xyz.device)
    return pad(torch.where(usable, search(xyz, centres, found), firsts), (0, k - found))


def furthest_by(choose: Callable[[Tensor], Tensor], xyz: Tensor) -> Tensor:
    """Return the furthest points of each cloud, given a way to `choose` that needs finite ones."""
    xyz = xyz.float()
    usable = xyz.isfinite().all(2)
    first = usable.float().argmax(1, keepdim=True)
    # As a copy of the first finite point, one that is not finite is never the furthest.
    spare = xyz.gather(1, first[..., None].expand(-1, 1, xyz.shape[2])).nan_to_num(0, 0, 0)
    chosen = choose(torch.where(usable[..., None], xyz, spare))
    # If point 0 is such a copy, it still leads, and the point that it stood for comes second.
    late = torch.where(chosen == 0, first.int(), chosen)[:, :-1]
    return torch.where(usable[:, :1], chosen, torch.cat([chosen[:, :1], late], 1))


def rows_from_edges(edges: Tensor, centres: int, count: int) -> Tensor:
    """Return the result of `stacked_radius` from pairs `[2, edges]` that rise by their centres."""
    owners, rows = edges.long()
    places = torch.arange(len(owners), device=edges.device)
    ranks = places - torch.searchsorted(owners.contiguous(), owners.contiguous())
    table = edges.new_full((centres * count,), -1, dtype=torch.int32)
    return table.index_copy_(0, owners * count + ranks, rows.int()).view(centres, count)


def pointers(counts: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return where each sample starts, and the last one's end."""
    return pad(counts.cumsum(0), (1, 0)).to(device, dtype)
