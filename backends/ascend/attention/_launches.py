"""One call of `npu_fusion_attention` or of its gradient, with only the keywords of release 2.6.

Its scale is 1 by default, its mask is true where a key is hidden, and it ignores a causal mode that
comes without a mask. Forward ignores the `seed` that it is given, and returns the one that it used.
"""

from functools import cache
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Results, Three, with_lse_as_a_channel
from compat.backends.ascend._libraries import torch_npu

MOST_TOKENS = 2**20
# Dropout's mask takes a bit for each score of a launch, and often a byte besides.
MOST_DROPOUT_SCORES = 2**28
# Between the rows of a mask or a bias, the kernels step by at most this many bytes, or by as many
# blocks of 32 if the rows are whole blocks.
LONGEST_STEP = 2**16 - 1
STATE_SIZE = 3

_TOP_LEFT, _BOTTOM_RIGHT, _BAND = 2, 3, 4  # Values of `sparse_mode`.
_LANES = 8  # The vendor holds each row's maximum and sum this many times.
_TRIANGLE_SIDE = 2048

Options = dict[str, Any]


class Launch(NamedTuple):
    """The tensors of one call, as `[batch, tokens, heads, depth]` or packed, and its keywords."""

    q: Tensor
    k: Tensor
    v: Tensor
    scores: int
    options: Options


def causal_options(device: torch.device, bottom_right: bool) -> Options:
    """Return the keywords of a causal mask."""
    mode = _BOTTOM_RIGHT if bottom_right else _TOP_LEFT
    return {"atten_mask": _triangle(device), "sparse_mode": mode}


def band_options(device: torch.device, before: int, after: int) -> Options:
    """Return the keywords of a window that is aligned to the bottom right.

    No side may be longer than the sequences, since backward adds to it in 32 bits.
    """
    bounds = {"pre_tockens": before, "next_tockens": after}
    return {"atten_mask": _triangle(device), "sparse_mode": _BAND, **bounds}


@cache
def _triangle(device: torch.device) -> Tensor:
    """Return the compressed mask. An upload ends before it returns, so any stream may use it."""
    ones = torch.ones(_TRIANGLE_SIDE, _TRIANGLE_SIDE, dtype=torch.bool, device="cpu")
    return ones.triu(1).to(device)


class Launcher:
    """Makes the launches of one pass. Backward must make those of forward, in the same order.

    Each launch with dropout takes the next offset of the device's generator. So the seed, the
    first offset and their step are all that backward needs, and they never leave the host.
    """

    def __init__(self, call: Call, state: Tensor | None = None) -> None:
        self._keep_prob = 1 - call.dropout
        self._draws: list[tuple[int, int]] = []
        numbers: list[int] = [0] * STATE_SIZE if state is None else state.tolist()
        self._seed, first, step = numbers
        self._offsets = count(first, step)

    def forward(self, launch: Launch, scale: float) -> tuple[Tensor, Tensor]:
        """Return the result, and the log-sum-exp in the vendor's order."""
        value_depth = launch.v.shape[-1]
        q, k = _deepened(launch.q, value_depth), _deepened(launch.k, value_depth)
        out, largest, total, _, seed, offset, _ = torch_npu[""].npu_fusion_attention(
            q, k, launch.v, *_layout(q), scale=scale, keep_prob=self._keep_prob, **launch.options
        )
        self._draws.append((seed, offset))
        return out, largest[..., 0] + total[..., 0].log()

    def state(self) -> Tensor | None:
        """Return what repeats the dropout of forward's launches."""
        if self._keep_prob == 1:
            return None
        seed, first = self._draws[0] if self._draws else (0, 0)
        step = self._draws[1][1] - first if len(self._draws) > 1 else 0
        if self._draws != [(seed, first + place * step) for place in range(len(self._draws))]:
            raise RuntimeError(
                "another thread used this NPU's random generator during attention with dropout, "
                "so backward could not repeat that dropout"
            )
        return torch.tensor([seed, first, step], device="cpu")

    def backward(self, launch: Launch, scale: float, results: Results) -> Three:
        """Return the gradients of the launch's tensors.

        `results.lse` is in the vendor's order, and the others have the axes of the queries.
        """
        out, grad_out = with_lse_as_a_channel(results.out, results.grad_out, results.grad_lse)
        q, k, v = (_deepened(x, out.shape[-1]) for x in launch[:3])
        # A weight is exp(score - maximum) / sum, so any pair with this log-sum-exp serves.
        largest = results.lse[..., None].expand(*results.lse.shape, _LANES).contiguous()
        grad_q, grad_k, grad_v, *_ = torch_npu[""].npu_fusion_attention_grad(
            q,
            k,
            v,
            grad_out,
            *_layout(q),
            softmax_max=largest,
            softmax_sum=torch.ones_like(largest),
            attention_in=out,
            scale_value=scale,
            keep_prob=self._keep_prob,
            seed=self._seed,
            offset=next(self._offsets),
            numels=launch.scores,
            **launch.options,
        )
        depth, value_depth = launch.q.shape[-1], launch.v.shape[-1]
        return grad_q[..., :depth], grad_k[..., :depth], grad_v[..., :value_depth]


def _layout(q: Tensor) -> tuple[int, str]:
    return q.shape[-2], "TND" if q.dim() == 3 else "BSND"


def _deepened(x: Tensor, depth: int) -> Tensor:
    """Pad with zeros to at least `depth`, since the values may not be deeper than the keys."""
    return x if x.shape[-1] >= depth else pad(x, (0, depth - x.shape[-1]))
