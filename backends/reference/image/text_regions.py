"""Grows text regions in a queue's order, with waits for each wave and not for each pixel.

Maps get a closed border and are flattened, so a neighbour is a fixed step away.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends.reference import backend


@backend.kernel("contour_expand")
def contour_expand(masks: Tensor, labels: Tensor, min_area: int, count: int) -> Tensor:
    """Return each pixel's label, once the seeds have grown through the first mask.

    Seeds start in row-major order, and grow breadth first: up, down, left and right. A pixel goes
    to the first neighbour that reaches it.

    Args:
        masks: bool `[kernels, height, width]`. Only the first is read, and if it is the only one,
            nothing grows.
        labels: The seeds, as int64 `[height, width]` in `[0, count)`. 0 means none.
        min_area: A label with fewer pixels is dropped beforehand.
        count: The number of labels, 0 included.

    Returns:
        int64 `[height, width]`.
    """
    owners = _bordered(labels)
    areas = owners.new_zeros(count).index_add(0, owners, torch.ones_like(owners))
    owners = owners.masked_fill(areas[owners] < min_area, 0)
    if len(masks) > 1:
        open_pixels = _bordered(masks[0])
        _grow(owners, owners.nonzero()[:, 0], labels.shape[1], lambda at, _: open_pixels[at])
    return _unbordered(owners, labels)


@backend.kernel("pixel_group")
def pixel_group(
    mask: Tensor, embedding: Tensor, labels: Tensor, contour: Tensor, count: int, distance: float
) -> Tensor:
    """Return each pixel's label, once the kernels have grown from their contours.

    They grow in the order of `contour_expand`.

    Args:
        mask: bool `[height, width]`: the pixels that a kernel may take.
        embedding: A vector for each pixel, `[height, width, channels]`.
        labels: The kernels, as int64 `[height, width]` in `[0, count)`. 0 means none.
        contour: bool `[height, width]`: the labelled pixels from which growth starts.
        count: The number of labels, 0 included.
        distance: How near to the mean of a kernel's own vectors a pixel's must be, to join it.

    Returns:
        int64 `[height, width]`.
    """
    owners, open_pixels = _bordered(labels), _bordered(mask)
    vectors = pad(widen(embedding), (0, 0, 1, 1, 1, 1)).flatten(0, 1)
    areas = owners.new_zeros(count).index_add(0, owners, torch.ones_like(owners))
    centres = vectors.new_zeros(count, vectors.shape[1]).index_add(0, owners, vectors)
    centres = centres / areas.clamp(min=1)[:, None]

    def admits(pixels: Tensor, claimants: Tensor) -> Tensor:
        squares = (vectors[pixels] - centres[claimants][:, None]).square().sum(2)
        return open_pixels[pixels] & (squares < distance * distance)

    _grow(owners, (_bordered(contour) & (owners > 0)).nonzero()[:, 0], labels.shape[1], admits)
    return _unbordered(owners, labels)


def _grow(
    owners: Tensor, wave: Tensor, width: int, admits: Callable[[Tensor, Tensor], Tensor]
) -> None:
    """Spread `owners` in place. Of the claims on a pixel, the earliest in the wave wins."""
    steps = wave.new_tensor([-width - 2, width + 2, -1, 1])
    while len(wave):
        claimants, neighbours = owners[wave], wave[:, None] + steps
        free = admits(neighbours, claimants) & (owners[neighbours] == 0)
        claims = free.flatten().nonzero()[:, 0]
        wanted, order = neighbours.flatten()[claims].sort(stable=True)
        first = wanted != pad(wanted, (1, 0), value=-1)[:-1]
        won = claims[order[first]].sort().values
        wave = neighbours.flatten()[won]
        owners[wave] = claimants[won // 4]


def _bordered(image: Tensor) -> Tensor:
    return pad(image, (1, 1, 1, 1)).flatten()


def _unbordered(owners: Tensor, like: Tensor) -> Tensor:
    return owners.view(like.shape[0] + 2, like.shape[1] + 2)[1:-1, 1:-1].contiguous()
