"""Measures what compat adds to torch_npu's and mx_driving's calls, on an NPU."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import compat
from compat import flash_attn, mx_driving, rotary
from compat._bench.cases import Contest, Options
from compat._bench.lidar.voxels import simulated_scan
from compat._bench.workloads import Unavailable, attention, optional, transformer
from compat.transformer_engine.pytorch import ops

_PEER = "the vendor's call"


def bench(options: Options) -> Iterator[Contest]:
    """Yield contests between compat's layers and the vendor's calls that lie under them."""
    if compat.device().type != "npu":
        raise Unavailable("there is no NPU")
    yield from _torch_npu_contests()
    yield from _attention_contests()
    yield from _mx_driving_contests(options)


def _normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape).to("npu", dtype)


def _torch_npu_contests() -> Iterator[Contest]:
    vendor, tokens, hidden = optional("torch_npu"), transformer.TOKENS, transformer.HIDDEN
    x, norm = _normal(tokens, hidden), ops.RMSNorm(hidden, dtype=torch.bfloat16)
    direct = partial(vendor.npu_rms_norm, x, norm.weight, norm.eps)
    yield Contest("RMSNorm, forward", partial(norm, x), {_PEER: direct})
    heads = x.view(1, tokens, transformer.HEADS, -1)
    table = _normal(1, tokens, 1, heads.shape[3])
    turn = heads, table.cos(), table.sin()
    direct = partial(vendor.npu_rotary_mul, *turn)
    yield Contest(
        "Rotary embedding, forward", partial(rotary.npu_rotary_mul, *turn), {_PEER: direct}
    )
    wide = _normal(tokens, 2 * transformer.FEED_FORWARD)
    yield Contest(
        "SwiGLU, forward", partial(ops.SwiGLU(), wide), {_PEER: partial(vendor.npu_swiglu, wide)}
    )


def _attention_contests() -> Iterator[Contest]:
    tokens, heads = transformer.TOKENS, transformer.HEADS
    q, k, v = _normal(3, tokens, heads, transformer.HIDDEN // heads)
    triangle = torch.ones(2048, 2048, dtype=torch.bool).triu(1).to("npu")
    causal = {"atten_mask": triangle, "sparse_mode": 3, "scale": q.shape[2] ** -0.5}
    vendor = partial(optional("torch_npu").npu_fusion_attention, **causal)
    batched = q[None], k[None], v[None]
    yield Contest(
        "Causal attention, forward",
        partial(flash_attn.flash_attn_func, *batched, causal=True),
        {_PEER: partial(vendor, *batched, heads, "BSND")},
    )
    ends = [tokens // 8, tokens // 2, tokens]
    starts = torch.tensor([0, *ends], dtype=torch.int32).to("npu")
    lengths = starts, starts, tokens // 2, tokens // 2
    yield Contest(
        "Packed causal attention, forward",
        partial(flash_attn.flash_attn_varlen_func, q, k, v, *lengths, causal=True),
        {
            _PEER: partial(
                vendor, q, k, v, heads, "TND", actual_seq_qlen=ends, actual_seq_kvlen=ends
            )
        },
    )


def _mx_driving_contests(options: Options) -> Iterator[Contest]:
    vendor, calls = optional("mx_driving"), optional("mx_driving.ops.sparse_functional")
    value, shapes, locations, weights = attention.make_inputs(attention.LEVELS, None)
    starts = shapes.prod(1).cumsum(0) - shapes.prod(1)
    inputs = [tensor.to("npu") for tensor in (value, shapes, starts, locations, weights)]
    yield Contest(
        "Deformable attention, encoder, forward",
        partial(mx_driving.multi_scale_deformable_attn, *inputs),
        {_PEER: partial(vendor.multi_scale_deformable_attn, *inputs)},
    )
    voxels = (options.scan or simulated_scan()).to(compat.device(), torch.float32)
    x = voxels.sparse_tensor(mx_driving)
    layer = mx_driving.SubMConv3d(64, 64, 3, bias=False).to("npu")
    x.features = _normal(len(x.indices), 64, dtype=torch.float32)
    sizes = list(x.spatial_shape), 64, 1, [3] * 3, [1] * 3, [1] * 3, [1] * 3, 1, None
    direct = partial(calls.indice_subm_conv, x.features, x.indices, layer.weight, None, *sizes)
    yield Contest(
        "Submanifold convolution and its table, forward", partial(layer, x), {_PEER: direct}
    )
