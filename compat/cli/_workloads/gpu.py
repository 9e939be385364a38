"""Each GPU backend beside the libraries that it calls or replaces, in their usual dtypes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

import compat
import compat.spconv.pytorch as ours
from compat._ops.activation import activation
from compat._ops.norm import rms_norm
from compat.cli._cases import Contest, Options, Run
from compat.cli._lidar import backbones
from compat.cli._lidar.voxels import Scan, simulated_scan
from compat.cli._mmcv_peer import mmcv_attention
from compat.cli._workloads import Unavailable, attention, optional, sparse, transformer
from compat.mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from compat.rotary import apply_rotary_pos_emb

DEVICE, BATCH = "cuda", 4


def bench(options: Options) -> Iterator[Contest]:
    if compat.device().type != DEVICE:
        raise Unavailable("there is no GPU")
    yield from _backbones(options.scan or simulated_scan())
    yield from _attention()
    yield from _transformer()


def _contest(title: str, run: Run, peers: Mapping[str, Callable[[], Run]]) -> Contest:
    """A peer is built in its warm-up, so one that is missing becomes a note."""
    forced = {name: partial(_forced, name, run) for name in ("upstream", "triton")}
    built = {name: partial(lambda build: build()(), cache(build)) for name, build in peers.items()}
    return Contest(title, run, {f"compat on {name}": call for name, call in forced.items()} | built)


def _forced(backend: str, run: Run) -> None:
    with compat.use_backend(backend), compat.strict():
        run()


def _backbones(scan: Scan) -> Iterator[Contest]:
    samples = torch.arange(BATCH).repeat_interleave(len(scan.indices))[:, None].int()
    indices = torch.cat([samples, scan.indices[:, 1:].repeat(BATCH, 1)], 1)
    batch = replace(scan, features=scan.features.repeat(BATCH, 1), indices=indices, samples=BATCH)
    placed = batch.to(compat.device(), torch.float16)
    for name in backbones.NAMES:
        weights = backbones.calibrated(name, scan).state_dict()
        for train in (False, True):
            step = partial(sparse.make_step, name=name, weights=weights, scan=placed, train=train)
            peers: dict[str, Callable[[], Run]] = {
                package: partial(
                    lambda make, module: make(optional(module)), step, f"{package}.pytorch"
                )
                for package in ("spconv", "spconv_triton")
            }
            passes = "forward and backward" if train else "forward"
            yield _contest(f"{name}, float16, batch {BATCH}, {passes}", step(ours), peers)


def _attention() -> Iterator[Contest]:
    inputs = [t.to(compat.device()) for t in attention.make_inputs(attention.LEVELS, None)]
    sizes = inputs[1].prod(1)
    starts = sizes.cumsum(0) - sizes

    def compiled(value: Tensor, shapes: Tensor, *samples: Tensor) -> Any:
        function = optional("mmcv.ops.multi_scale_deform_attn").MultiScaleDeformableAttnFunction
        return function.apply(value, shapes, starts, *samples, 64)

    def sampled(*args: Tensor) -> Any:
        return mmcv_attention().multi_scale_deformable_attn_pytorch(*args)

    for train in (False, True):
        step = partial(attention.make_step, inputs=inputs, train=train)
        peers: dict[str, Callable[[], Run]] = {
            "mmcv's kernel": partial(step, compiled),
            "grid_sample": partial(step, sampled),
        }
        title = f"Deformable attention, encoder, {'forward and backward' if train else 'forward'}"
        yield _contest(title, step(multi_scale_deformable_attn_pytorch), peers)


def _transformer() -> Iterator[Contest]:
    def normal(*shape: int) -> Tensor:
        return torch.randn(shape).to(compat.device(), torch.bfloat16)

    def liger(name: str) -> Any:
        return getattr(optional("liger_kernel.transformers.functional"), f"liger_{name}")

    def engine(name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(optional("transformer_engine.pytorch.ops"), name)(*args, **kwargs)

    step, tokens, hidden = transformer.make_step, BATCH * transformer.TOKENS, transformer.HIDDEN
    title = f"{tokens:,} tokens, bfloat16, forward and backward"
    x, gamma, depth = normal(tokens, hidden), normal(hidden), hidden // transformer.HEADS
    pair = [normal(1, tokens, transformer.HEADS, depth).transpose(1, 2) for _ in range(2)]
    angles = normal(1, tokens, depth // 2).repeat(1, 1, 2)
    tables = angles.cos(), angles.sin()
    yield _contest(
        f"Rotary embedding of q and k, {title}",
        step(lambda q, k: apply_rotary_pos_emb(q, k, *tables), pair),
        {"Liger-Kernel": lambda: step(lambda q, k: liger("rope")(q, k, *tables), pair)},
    )
    yield _contest(
        f"RMSNorm, {title}",
        step(partial(rms_norm, eps=1e-5, zero_centred=False), [x, gamma]),
        {
            "Liger-Kernel": lambda: step(partial(liger("rms_norm"), eps=1e-5), [x, gamma]),
            "Transformer Engine": lambda: step(engine("RMSNorm", hidden, dtype=x.dtype), [x]),
        },
    )
    wide = normal(tokens, 2 * transformer.FEED_FORWARD)
    yield _contest(
        f"SwiGLU, {title}",
        step(partial(activation, function="silu", gated=True), [wide]),
        {
            "Liger-Kernel": lambda: step(liger("swiglu"), [t.clone() for t in wide.chunk(2, 1)]),
            "Transformer Engine": lambda: step(engine("SwiGLU"), [wide]),
        },
    )
