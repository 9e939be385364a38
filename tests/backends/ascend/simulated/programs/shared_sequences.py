"""What each of two ranks checks on its NPU: `python shared_sequences.py RANK STORE_FILE`.

The same calls on the CPU give the expected values. The facade's tests hold those to a formula.
"""

import sys
import warnings
from datetime import timedelta
from functools import partial
from itertools import accumulate

import torch
import torch.distributed as dist
from torch_npu import simulator

import compat
import compat.transformer_engine.pytorch as te

RANK = int(sys.argv[1])
WAYS = ("p2p", "all_gather", "a2a")
HEADS = 4, 2, 2  # Those of the queries, the keys and the values.
DEPTH = 16


def attention_layer(way, **options):
    options.update(cp_group=dist.group.WORLD, cp_comm_type=way)
    return te.DotProductAttention(HEADS[0], DEPTH, HEADS[1], **options)


def packing(lengths, slots, device):
    bounds = [torch.tensor([0, *accumulate(each)]).int().to(device) for each in (lengths, slots)]
    options = {"qkv_format": "thd", "attn_mask_type": "padding_causal"}
    for side in ("q", "kv"):
        options[f"cu_seqlens_{side}"], options[f"cu_seqlens_{side}_padded"] = bounds
    return options


def results(call, fused):
    """The queries, keys and values are strided views of one tensor, as Megatron's are."""
    fused = fused.detach().requires_grad_()
    out = call(*fused.split(HEADS, -2))
    out.backward(out.detach())
    return out.detach(), fused.grad


def compare(actual, expected, dtype):
    for found, right in zip(actual, expected, strict=True):
        error = (found.cpu().float() - right).norm()
        assert error <= 2 * torch.finfo(dtype).eps * right.norm(), (error, right.norm())


def check_the_vendors_kernels(way):
    layer = attention_layer(way)
    cases = [
        (torch.bfloat16, (6, 2), None),
        (torch.float16, (10,), ([11, 0, 3, 4], [12, 0, 4, 4])),
        (torch.bfloat16, (4,), ([1], [8])),  # The second rank holds nothing but padding.
    ]
    for dtype, tokens, sequences in cases:
        fused = torch.randn(*tokens, sum(HEADS), DEPTH).to(dtype)
        on_cpu, on_npu = (
            partial(layer, **packing(*sequences, device)) if sequences else layer
            for device in ("cpu", "npu")
        )
        with compat.trace() as trace:
            actual = results(on_npu, fused.npu())
        compare(actual, results(on_cpu, fused.float()), dtype)
        assert {call.backend for call in trace.calls} == {"ascend"}
        with simulator.watch() as seen:
            results(on_npu, fused.npu())
        assert (seen.waits, seen.ai_cpu) == (0, {}), "a later layer must not read the lengths again"


def check_autocast_and_recomputation(way):
    layer = attention_layer(way)
    fused = torch.randn(6, 2, sum(HEADS), DEPTH).bfloat16().float()
    for reentrant in (True, False):
        call = partial(te.checkpoint, layer, use_reentrant=reentrant)
        actual = results(torch.autocast("npu", torch.bfloat16)(call), fused.npu())
        assert actual[0].dtype == torch.bfloat16
        compare(actual, results(layer, fused), torch.bfloat16)


def check_compiling():
    layer, fused = attention_layer("p2p"), torch.randn(6, 2, sum(HEADS), DEPTH)
    compiled = torch.compile(layer, backend="eager")
    compare(results(compiled, fused), results(layer, fused), torch.float32)


def check_cross_entropy():
    logits, labels = torch.randn(2, 3, 5).bfloat16(), torch.tensor([[0, 9, -100], [4, 5, 7]])

    def loss_and_gradient(logits):
        options = labels.to(logits.device), 0.1, False, dist.group.WORLD
        losses = te.parallel_cross_entropy(logits.requires_grad_(), *options)
        losses.sum().backward()
        return losses, logits.grad

    with simulator.watch() as seen, torch.autocast("npu", torch.bfloat16):
        actual = loss_and_gradient(logits.npu())
    compare(actual, loss_and_gradient(logits.float()), torch.bfloat16)
    assert (seen.waits, seen.ai_cpu) == (1, {})  # The wait is for the check of the labels.


torch.manual_seed(RANK)
torch.set_num_threads(1)
warnings.filterwarnings("error", ".*set aside")
store = f"file://{sys.argv[2]}"
dist.init_process_group("hccl", store, timedelta(seconds=120), world_size=2, rank=RANK)
for way in WAYS:
    check_the_vendors_kernels(way)
    check_autocast_and_recomputation(way)
check_compiling()
check_cross_entropy()
dist.barrier()
dist.destroy_process_group()
print("passed")
