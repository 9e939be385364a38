"""Correlation by one batched matmul for each vertical displacement.

Each line of `first` is cut into tiles. A tile times the pixels of `second` that it can reach gives
a matrix, whose diagonals are the costs of the horizontal displacements.
"""

import torch
from torch import Tensor

from compat._base import tf32
from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.image.cost_volume import Pair, summed_windows
from compat.backends._shared.modes import under_transforms_or_compile
from compat.backends.portable import backend

_LEAST_TILE = 32
_LONGEST_JUMP = 8  # With a longer one, too few of a matrix's products are wanted.
_SHORT_JUMP = Limit(
    f"a horizontal dilation_patch of at most {_LONGEST_JUMP}", lambda jump: jump[1] <= _LONGEST_JUMP
)


@backend.kernel(
    "correlation",
    declines=under_transforms_or_compile,
    limits=[_SHORT_JUMP],
    uses_tf32=tf32.in_matmuls,
)
def correlation(
    first: Tensor,
    second: Tensor,
    size: Pair,
    reach: int,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    jump: Pair,
) -> Tensor:
    """Return the cost volume, from one batched matmul for each vertical displacement."""
    batch, channels, height, width = first.shape
    side, above, beside = 2 * reach + 1, reach * jump[0], reach * jump[1]
    tiles = max(1, width // max(_LEAST_TILE, 2 * beside))
    tile = max(1, -(-width // tiles))
    spare, span, matrices = tiles * tile - width, tile + 2 * beside, height * batch * tiles

    # With the lines outermost, a vertical displacement is a slice that needs no copy.
    ours = pad(widen(first), (0, spare)).permute(2, 0, 3, 1)
    ours = ours.reshape(matrices, tile, channels)
    theirs = pad(second.to(ours.dtype), (beside, beside + spare, above, above))
    theirs = theirs.unfold(3, span, tile).permute(2, 0, 3, 1, 4).contiguous()

    def line_of_costs(top: int) -> Tensor:
        products = ours.bmm(theirs[top : top + height].flatten(0, 2)).flatten(1)
        return products.unfold(1, 2 * beside + 1, span + 1)[..., :: jump[1]].contiguous()

    costs = torch.stack([line_of_costs(top) for top in range(0, side * jump[0], jump[0])])
    costs = costs.view(side, height, batch, tiles * tile, side)[:, :, :, :width]
    costs = costs.permute(2, 0, 4, 1, 3)
    return summed_windows(costs, size, stride, padding, dilation).to(first.dtype).contiguous()
