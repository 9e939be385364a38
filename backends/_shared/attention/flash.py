"""An engine over FlashAttention 2's kernels, which flash_attn and torch each have a build of."""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.devices import is_capturing
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import (
    Engine,
    Results,
    Three,
    fitted,
    with_lse_as_a_channel,
)
from compat.backends._shared.attention.packing import Packing, packing_of

DTYPES = (torch.float16, torch.bfloat16)
MOST_SEQUENCES = 65_535  # They lie along a short axis of the launch's grid.
_ALIGNMENT = 8


class Launch(NamedTuple):
    """What the kernels take besides the tensors. Without `queries` and `keys` those are batched."""

    left: int
    right: int
    most_queries: int
    most_keys: int
    queries: Packing | None = None
    keys: Packing | None = None
    keys_used: Tensor | None = None  # Only the forward kernel takes this.

    def masking(self) -> tuple[bool, int, int]:
        """Return the causal flag and the window. Only with the flag is decoding split well."""
        return (True, -1, -1) if (self.left, self.right) == (-1, 0) else (False, *self[:2])


def runs_on(device: torch.device) -> bool:
    """Tell whether this is one of NVIDIA's GPUs, from Ampere on."""
    return device.type == "cuda" and _is_ampere_or_later(device.index)


@outside_the_graph
def _is_ampere_or_later(index: int) -> bool:
    return torch.version.hip is None and torch.cuda.get_device_capability(index) >= (8, 0)


def needed_depth(q: Tensor, v: Tensor, with_lse: bool) -> int:
    """Return the depth, before it is rounded up, at which the kernels would run a call."""
    has_lse_gradient = with_lse and torch.is_grad_enabled()
    return max(q.shape[3], v.shape[3] + has_lse_gradient)


def sequence_count(q: Tensor, cu_seqlens_q: Tensor | None) -> int:
    """Return the number of a call's sequences, without a wait for the device."""
    return q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1


class Flash(Engine):
    """A subclass launches the kernels, whose band is aligned to the bottom right."""

    @abstractmethod
    def kernel(self, inputs: Three, launch: Launch) -> Three:
        """Return the result, the log-sum-exp with its heads before its rows, and the state."""

    @abstractmethod
    def kernel_backward(
        self, inputs: Three, launch: Launch, results: Three, state: Tensor | None
    ) -> Three:
        """Return the gradients of the inputs. `results` are `out`, `lse` and `grad_out`."""

    def forward(self, seed: Tensor | None, with_lse: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        q, _, v = self.call[:3]
        launch = self._launch(skips_keys=not self.call.dropout)
        if launch is None:
            lse = q.new_full(q.shape[:3], -math.inf, dtype=torch.float32).mT
            return q.new_zeros((*q.shape[:3], v.shape[3])), lse, q.new_zeros(2, dtype=torch.int64)
        out, lse, state = self.kernel(self._inputs(launch, v.shape[3]), launch)
        out = out[..., : v.shape[3]]
        if with_lse:  # The kernel marks a query that sees no key with plus infinity.
            lse = lse.nan_to_num(math.nan, -math.inf, -math.inf)
        if launch.queries is not None:
            out, lse = launch.queries.unpack(out, q), launch.queries.unpack(lse.T, q, -math.inf).mT
        return out, lse, state

    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        q, k, v = self.call[:3]
        launch = self._launch(skips_keys=False)
        if launch is None:
            return torch.zeros_like(q), torch.zeros_like(k), torch.zeros_like(v)
        grad_lse = None if results.grad_lse is None else results.grad_lse.mT
        out, grad_out = with_lse_as_a_channel(results.out, results.grad_out, grad_lse)
        inputs, lse = self._inputs(launch, out.shape[3]), results.lse
        if launch.queries is not None:
            out, grad_out = launch.queries.pack(out), launch.queries.pack(grad_out)
            lse = launch.queries.pack(lse.mT).T
        out, grad_out = (fitted(x, inputs[0].shape[-1], _ALIGNMENT) for x in (out, grad_out))
        grads = self.kernel_backward(inputs, launch, (out, lse.contiguous(), grad_out), state)
        grad_q, grad_k, grad_v = (
            grad[..., : x.shape[3]] for grad, x in zip(grads, (q, k, v), strict=True)
        )
        if launch.queries is None or launch.keys is None:
            return grad_q, grad_k, grad_v
        unpack_keys = launch.keys.unpack
        return launch.queries.unpack(grad_q, q), unpack_keys(grad_k, k), unpack_keys(grad_v, v)

    def _inputs(self, launch: Launch, value_depth: int) -> Three:
        q, k, v = self.call[:3]
        depth = max(q.shape[3], value_depth)
        if launch.queries is not None and launch.keys is not None:
            q, k, v = launch.queries.pack(q), launch.keys.pack(k), launch.keys.pack(v)
        q, k, v = (fitted(x, depth, _ALIGNMENT) for x in (q, k, v))
        return q, k, v

    def _launch(self, skips_keys: bool) -> Launch | None:
        """Return how to launch a kernel, or `None` if no query has a key."""
        call = self.call
        left, right = call.left, call.right
        is_local = call.has_band() and (left, right) != (-1, 0)
        if not call.has_lengths() and not (is_local and call.q.shape[1] > call.k.shape[1]):
            launch = Launch(left, right, call.q.shape[1], call.k.shape[1])
        elif (packed := _packed_launch(call, skips_keys)) is None:
            return None
        else:
            # The kernels let this stand for no bound, which is too little for more queries.
            launch = packed._replace(most_keys=max(packed.most_keys, packed.most_queries))
        if call.alibi_slopes is not None and right == 0 and not 0 <= left < launch.most_keys:
            # The causal kernel leaves a term of ALiBi out of each row, and so out of its
            # log-sum-exp. The kernel for a window does not, and this one hides nothing.
            return launch._replace(left=launch.most_keys - 1)
        return launch


def _packed_launch(call: Call, skips_keys: bool) -> Launch | None:
    """With `skips_keys`, the keys' padding stays where it is, so that a cache is not copied."""
    q, k = call.q, call.k
    keys_used = call.seqused_k if skips_keys and call.seqused_q is None else None
    has_gaps = call.seqused_q is not None or call.seqused_k is not keys_used
    if not has_gaps and is_capturing(q.device):
        # A graph's lengths may change between its replays, so it gets the greatest possible.
        most_queries, most_keys = q.shape[1], k.shape[1]
        have_one_query = most_queries == 1 and call.cu_seqlens_q is None
    elif (sequences := call.sequences()).runs:
        most_queries, most_keys = sequences.queries.longest, sequences.keys.longest
        have_one_query = most_queries == min(sequences.queries.lengths) == 1
    else:
        return None
    # Told that the most is 1, the kernel takes every sequence to have exactly one query.
    most_queries = 1 if have_one_query else max(most_queries, 2)
    if has_gaps:
        queries, keys = (packing_of(side, q.device) for side in (sequences.queries, sequences.keys))
    else:
        queries, keys = _as_it_lies(q, call.cu_seqlens_q), _as_it_lies(k, call.cu_seqlens_k)
    used = None if keys_used is None else keys_used.int().contiguous()
    return Launch(call.left, call.right, most_queries, most_keys, queries, keys, used)


def _as_it_lies(x: Tensor, starts: Tensor | None) -> Packing:
    if starts is None:
        batch, slot = x.shape[:2]
        starts = torch.arange(0, (batch + 1) * slot, slot, dtype=torch.int32, device=x.device)
    return Packing(None, starts.int().contiguous())
