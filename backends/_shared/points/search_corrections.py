from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

# They cap squared distances at 1e10. Points within the first stay under it, even from the second.
_REACH, _BEYOND = 2.0**14, 8e4


def shrunk(xyz: Tensor) -> Tensor:
    """Finite points, brought within reach. Scaling by a power of two changes no choice."""
    for _ in range(2):
        xyz = torch.where(xyz.abs().amax((1, 2), keepdim=True) > _REACH, xyz * 2**-25, xyz)
    return xyz


def within_reach(first: Tensor, second: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each cloud, and which of its points are usable. The others lie beyond all that are."""
    both = torch.cat([first.float(), second.float()], 1)
    usable = (both.abs() < 2**63).all(2, keepdim=True)
    both = shrunk(torch.where(usable, both, 0))
    both[..., :1] += _BEYOND * ~usable
    sizes = [first.shape[1], second.shape[1]]
    clouds = map(Tensor.contiguous, both.split(sizes, 1))
    return list(zip(clouds, usable.split(sizes, 1), strict=True))


def nearest_by(
    search: Callable[[Tensor, Tensor, int], Tensor], xyz: Tensor, centres: Tensor, k: int
) -> Tensor:
    """`[batch, centres, k]`, from a `search` that needs k points and finite, capped distances."""
    (xyz, _), (centres, usable) = within_reach(xyz, centres)
    found = min(k, xyz.shape[1])
    firsts = torch.arange(found, dtype=torch.int32, device=xyz.device)
    return pad(torch.where(usable, search(xyz, centres, found), firsts), (0, k - found))
