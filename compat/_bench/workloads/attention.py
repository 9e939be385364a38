"""Deformable attention at the sizes of Deformable DETR, on an image of 800 by 1333 pixels."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import compat
from compat._bench.cases import Contest, Demonstration, Options, Run
from compat._bench.mmcv_peer import mmcv_attention
from compat._bench.workloads import Unavailable
from compat.mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as ours

LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]
HEADS, DEPTH, POINTS = 8, 32, 4
DECODER_QUERIES = 300


def demo(options: Options) -> Iterator[Demonstration]:
    """Yield an encoder's attention, on levels of half the height and width."""
    inputs = make_inputs([(height // 2, width // 2) for height, width in LEVELS], queries=None)
    queries = _count_queries(inputs)

    def prepare(device: torch.device, dtype: torch.dtype) -> Callable[[], Tensor]:
        placed = [t.to(device, dtype if t.is_floating_point() else None) for t in inputs]
        return partial(ours, *placed)

    yield Demonstration(f"Deformable attention, {queries:,} queries, forward, float32", prepare)


def bench(options: Options) -> Iterator[Contest | str]:
    """Yield the encoder's and the decoder's contests against mmcv, or else the reference."""
    try:
        peer, function = "mmcv", mmcv_attention().multi_scale_deformable_attn_pytorch
    except Unavailable as error:
        peer, function = "plain torch", compat.use_backend("reference")(ours)
        yield f"No comparison with mmcv: {error}."
    for part, queries in (("encoder", None), ("decoder", DECODER_QUERIES)):
        inputs = [tensor.to(compat.device()) for tensor in make_inputs(LEVELS, queries)]
        for train in (False, True):
            passes = "forward and backward" if train else "forward"
            yield Contest(
                f"Deformable attention, {part}, {_count_queries(inputs):,} queries, {passes}",
                make_step(ours, inputs, train),
                {peer: make_step(function, inputs, train)},
                threads=1,
            )


def make_inputs(levels: list[tuple[int, int]], queries: int | None) -> list[Tensor]:
    """Return seeded values, level shapes, locations and weights, on the CPU.

    So many `queries` lie at random, or with `None` one at each pixel. Each samples near itself.
    """
    generator = torch.Generator().manual_seed(0)
    normal = partial(torch.randn, generator=generator)
    shapes = torch.tensor(levels)
    pixels = [
        torch.cartesian_prod((torch.arange(h) + 0.5) / h, (torch.arange(w) + 0.5) / w).flip(1)
        for h, w in levels
    ]
    centres = torch.cat(pixels) if queries is None else torch.rand(queries, 2, generator=generator)
    each = (1, len(centres), HEADS, len(levels), POINTS)
    locations = centres[:, None, None, None] + 2 * normal(*each, 2) / shapes.flip(1)[:, None]
    weights = normal(*each).flatten(3).softmax(3).view(each)
    return [normal(1, sum(map(len, pixels)), HEADS, DEPTH), shapes, locations, weights]


def _count_queries(inputs: list[Tensor]) -> int:
    _, _, locations, _ = inputs
    return locations.shape[1]


def make_step(function: Callable[..., Tensor], inputs: list[Tensor], train: bool) -> Run:
    """Return a run of `function` on the inputs, with its backward pass if `train`."""
    leaves = [t.detach().requires_grad_(train and t.is_floating_point()) for t in inputs]

    def step() -> None:
        output = function(*leaves)
        if train:
            torch.autograd.grad(output, [t for t in leaves if t.requires_grad], output.detach())

    return step
