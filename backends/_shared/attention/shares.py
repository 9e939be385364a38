"""The gradients of attention over some of the keys behind a result."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.precision import widen


def share_of_gradients(
    inputs: Sequence[Tensor],
    own_out: Tensor,
    own_lse: Tensor,
    grad: Tensor,
    out: Tensor,
    lse: Tensor,
) -> tuple[Tensor, ...]:
    """Return the gradients of one part's inputs, given `grad`, which is that of the whole `out`.

    `out` is the mean of each part's own result, weighted by that part's share of the softmax.
    """
    tokens = 0 if lse.dim() == 2 else 1  # Their axis in `out`. In `lse` it is the last.
    with torch.no_grad():
        share = (own_lse - lse).exp().masked_fill(lse.isinf(), 0).movedim(-1, tokens)
        of_rows = share.reshape(*out.shape[:-1], 1)
        unused = of_rows == 0  # Their rows may hold anything.
        of_out = (widen(grad) * of_rows).masked_fill(unused, 0)
        of_lse = (of_out * (widen(own_out) - widen(out))).masked_fill(unused, 0).sum(-1)
    upstream = of_out.to(own_out.dtype), of_lse.reshape(share.shape).movedim(tokens, -1)
    return torch.autograd.grad([own_out, own_lse], inputs, upstream)
