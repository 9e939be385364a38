"""Seeded keyword arguments of `attention`, for the tests of this folder."""

from itertools import accumulate

import torch


def batch(queries, keys, count=2, heads=2, depth=8, dtype=torch.float32, **options):
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: torch.randn(count, rows, heads, depth, generator=generator).to(dtype).requires_grad_()
        for name, rows in (("q", queries), ("k", keys), ("v", keys))
    }
    return tensors | options


def packed(queries, keys, **options):
    call = batch(sum(queries), sum(keys), 1, **options)
    call |= {name: call[name][0].detach().requires_grad_() for name in "qkv"}
    for side, lengths in ("q", queries), ("k", keys):
        call[f"cu_seqlens_{side}"] = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
    return call


def on_the_npu(call):
    def leaf(x):
        return x if x.device.type == "npu" else x.detach().npu().requires_grad_(x.requires_grad)

    return {name: leaf(x) if torch.is_tensor(x) else x for name, x in call.items()}
