"""Sorts tokens by expert and back with the vendor's two kernels for tables of indices.

Those that take a routing map need the same number of experts for each token, which dropping tokens
breaks, and which only a wait could tell.
"""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends import Limit
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu
from compat.backends.ascend.experts._limits import RECENT_CHIP

_MOST_CHOICES = 512
_MOST_PLACES = 2**24 - 2  # They are sorted as float32.
_LIMITS = (
    RECENT_CHIP,
    INPUTS_UNDER_2_31,
    Limit(
        f"at most {_MOST_CHOICES} choices for a token",
        lambda places: places.shape[1] <= _MOST_CHOICES,
    ),
)


@backend.kernel(
    "moe_permute",
    needs=torch_npu,
    declines=lambda *_: missing_from_torch_npu("npu_moe_token_permute"),
    limits=[
        *_LIMITS,
        Limit(
            f"at most {_MOST_PLACES:,} choices in all",
            lambda places: places.numel() <= _MOST_PLACES,
        ),
    ],
)
def permute(x: Tensor, places: Tensor, rows: int) -> Tensor:
    # Sorted, the places are the rows' own numbers. The choices that go nowhere come after them.
    result: Tensor = torch_npu[""].npu_moe_token_permute(x, places, rows)[0]
    numbers = torch.arange(len(result), dtype=torch.int32, device=x.device)
    result.masked_fill_((numbers >= (places < rows).sum(dtype=torch.int32))[:, None], 0)
    spare = rows - len(result)  # The vendor gives no more rows than there are choices.
    return pad(result, (0, 0, 0, spare)) if spare else result


@backend.kernel(
    "moe_unpermute",
    needs=torch_npu,
    declines=lambda *_: missing_from_torch_npu("npu_moe_token_unpermute"),
    limits=_LIMITS,
)
def unpermute(y: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None and y.shape[1] == places.shape[1] == 1:
        # The vendor's kernel would fetch and store these numbers one at a time.
        return torch.cat([y, y.new_zeros(1, 1)]).index_select(0, places[:, 0].clamp(max=len(y)))
    if weights is None and places.shape[1] > 1:  # Without weights it sums nothing.
        weights = torch.ones_like(places, dtype=torch.float32)
    result: Tensor = torch_npu[""].npu_moe_token_unpermute(y, places.flatten(), weights)
    return result
