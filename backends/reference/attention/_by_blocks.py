"""Runs a formula on one block of its inputs after another, and again in backward.

Nothing is kept for each block. Even autograd's small nodes would lie between the freed scores, so
that malloc could not reuse them, and the process would grow with the square of the tokens.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from compat._base.torch_private import autocast_off_everywhere, is_jit_tracing, is_transformed

Tensors = Sequence[Tensor | None]


class Block(Protocol):
    """Some rows of a result, and what they depend on."""

    @property
    def result_rows(self) -> slice:
        """Its rows of the result, which no other block has."""

    def parts_of(self, tensors: Tensors) -> Tensors:
        """Return its view of each input, or of tensors of the same shapes."""

    def formula(self, *parts: Any) -> Tensor:
        """Return its rows of the result. It must give the same each time."""


def by_blocks(blocks: Sequence[Block], background: Tensor, *inputs: Tensor | None) -> Tensor:
    """Return a copy of `background` in which each block has filled its rows."""
    if not (torch.compiler.is_compiling() or is_jit_tracing() or is_transformed()):
        result: Tensor = _ByBlocks.apply(blocks, background, *inputs)  # type: ignore[no-untyped-call]
        return result
    # The sums of nothing keep a result without blocks in the graph.
    result = background + sum(x.flatten()[:0].sum() for x in inputs if x is not None)
    for block in blocks:
        rows, values = block.result_rows, block.formula(*block.parts_of(inputs))
        result = result.slice_scatter(values, 0, rows.start, rows.stop)
    return result


class _ByBlocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, blocks: Sequence[Block], background: Tensor, *inputs: Any) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(*inputs)
        result = background.clone(memory_format=torch.contiguous_format)
        for block in blocks:
            result[block.result_rows] = block.formula(*block.parts_of(inputs))
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        sums = [
            torch.zeros_like(x) if need else None for x, need in zip(inputs, needs, strict=True)
        ]
        higher_order = torch.is_grad_enabled()
        for block in ctx.blocks:
            with torch.enable_grad(), autocast_off_everywhere():
                parts = block.parts_of(inputs)
                values = block.formula(*parts)
            learnt = [part for part, need in zip(parts, needs, strict=True) if need]
            incoming = grads[0][block.result_rows]
            found = torch.autograd.grad(values, learnt, incoming, create_graph=higher_order)
            totals = [total for total in block.parts_of(sums) if total is not None]
            for total, share in zip(totals, found, strict=True):
                total.add_(share)
        return None, None, *sums
