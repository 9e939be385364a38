"""The arithmetic of CANN's attention kernels, a block of queries at a time."""

from typing import NamedTuple

import torch

from ... import simulator
from .tiling import BAND, Sequence

LOWEST, HIGHEST = torch.finfo(torch.float32).min, torch.finfo(torch.float32).max
_ROWS, _COLUMNS = 128, 1024  # The scores that a core takes at once.


class _Block(NamedTuple):
    """Some queries of a sequence, and the keys that the kernel visits for them."""

    sequence: Sequence
    rows: range
    keys: range

    def of_queries(self, x):
        return x.narrow(2, self.sequence.queries.start + self.rows.start, len(self.rows))

    def of_keys(self, x):
        return x.narrow(2, self.sequence.keys.start + self.keys.start, len(self.keys))

    def of_statistics(self, tiling, x):
        return tiling.statistics_of(x, self.sequence)[:, :, self.rows.start : self.rows.stop]


def _blocks(tiling, is_backward):
    """Keys outside the band's blocks are skipped, whatever the mask says of them."""
    for sequence, (queries, keys) in zip(tiling.sequences, tiling.lengths, strict=True):
        before, after = tiling.band(queries, keys)
        for start in range(0, queries if keys else 0, _ROWS):
            first, end = start - before, min(start + _ROWS + after, keys)
            if is_backward and tiling.is_packed:
                first = (first + 2**31) % 2**32 - 2**31  # It is kept in an int32.
            visited = range(max(first, 0), end)
            if visited or not is_backward:
                rows = range(start, min(start + _ROWS, queries))
                yield _Block(sequence, rows, visited or range(keys))


def _copied(table, block, start, stop):
    """A piece of a table. The gap between its rows is kept in 16 bits, of bytes or of blocks."""
    if table.shape[-2] == 1:
        return table[..., start:stop]
    width, size = table.shape[-1], table.itemsize
    unit = 32 if width * size % 32 == 0 else 1
    gap = (width - (stop - start)) * size
    step = width - gap // unit // 2**16 * 2**16 * unit // size
    if step == width:
        return table[..., block.rows.start : block.rows.stop, start:stop]
    rows = block.rows.start * width + torch.arange(len(block.rows))[:, None] * step
    return table.flatten(-2)[..., rows + torch.arange(start, stop)]


def _of_triangle(mask, delta, rows, columns):
    """The piece of a compressed mask whose diagonal lies `delta` keys after its first."""
    top, left = min(max(delta, 0), _COLUMNS), min(max(-delta, 0), _ROWS)
    return mask[top : top + rows, left : left + columns].bool()


def _hidden(tiling, block, start, stop):
    if not tiling.is_compressed:
        return _copied(tiling.mask, block, start, stop).bool()
    before, after = tiling.band(*map(len, block.sequence))
    delta, shape = block.rows.start - start, (len(block.rows), stop - start)
    hidden = _of_triangle(tiling.mask, delta + after, *shape)
    if tiling.mode == BAND:
        return hidden | ~_of_triangle(tiling.mask, delta - before - 1, *shape)
    return hidden


def _pieces(block):
    return [(start, min(start + _COLUMNS, block.keys.stop)) for start in block.keys[::_COLUMNS]]


def _scores(tiling, block, q, k):
    scores, pieces = q @ k.mT, _pieces(block)
    if tiling.pse is not None:
        scores += torch.cat([_copied(tiling.pse, block, *piece) for piece in pieces], -1)
    scores *= tiling.scale
    if tiling.mask is not None:
        hidden = torch.cat([_hidden(tiling, block, *piece) for piece in pieces], -1)
        scores.masked_fill_(hidden, LOWEST)
    return scores


def _dropout_factors(tiling, block, draw, is_backward):
    """Each weight's factor, which depends only on the seed, the offset and the weight's place."""
    if tiling.keep_prob == 1:
        return 1
    keys = len(block.sequence.keys)
    place = block.sequence.queries.start, block.rows.start
    # Rows of bytes are copied as a mask's are, and the two directions cut them differently.
    if keys > 2**16 and keys % 32 and tiling.unpacks_dropout() and not simulator.is_950():
        place += (is_backward,)
    generator = torch.Generator().manual_seed(hash((*draw, *place)))
    draws = torch.rand(tiling.batch, tiling.heads, len(block.rows), keys, generator=generator)
    return (draws[..., block.keys.start : block.keys.stop] < tiling.keep_prob) / tiling.keep_prob


def _operands(tiling, block):
    q, k, v = map(tiling.by_heads, tiling.inputs)
    group = q.shape[1] // k.shape[1]
    k, v = (block.of_keys(x).float().repeat_interleave(group, 1) for x in (k, v))
    return block.of_queries(q).float(), k, v


def _rounded(x, tiling):
    """The matrix unit takes its operands in the inputs' dtype."""
    return x.to(tiling.inputs[0].dtype).float()


def forward(tiling, draw, zeroes_hidden_rows, out, softmax_max, softmax_sum):
    """A row whose keys are all hidden gives their mean, unless `zeroes_hidden_rows`."""
    for block in _blocks(tiling, is_backward=False):
        q, k, v = _operands(tiling, block)
        scores = _scores(tiling, block, q, k)
        largest = scores.amax(-1, keepdim=True)
        # The softmax runs on from the first piece, whose maximum must be finite.
        first_is_lost = scores[..., :_COLUMNS].amax(-1, keepdim=True) == -torch.inf
        weights = scores.sub_(largest).exp_().masked_fill_(first_is_lost, torch.nan)
        total = weights.sum(-1, keepdim=True)
        if zeroes_hidden_rows:
            weights.masked_fill_(largest == LOWEST, 0)
            total.masked_fill_(largest == LOWEST, HIGHEST)
        weights *= _dropout_factors(tiling, block, draw, is_backward=False)
        block.of_queries(tiling.by_heads(out)).copy_(_rounded(weights, tiling) @ v / total)
        block.of_statistics(tiling, softmax_max).copy_(largest)
        block.of_statistics(tiling, softmax_sum).copy_(total)


def backward(tiling, draw, dy, out, softmax_max, softmax_sum, dq, dk, dv):
    dy, out, dq, dk, dv = map(tiling.by_heads, (dy, out, dq, dk, dv))
    for block in _blocks(tiling, is_backward=True):
        q, k, v = _operands(tiling, block)
        scores, grad = _scores(tiling, block, q, k), block.of_queries(dy).float()
        lanes = torch.arange(len(block.keys)) % softmax_max.shape[-1]  # Every lane is read.
        largest, total = (block.of_statistics(tiling, x) for x in (softmax_max, softmax_sum))
        weights = scores.sub_(largest[..., lanes]).exp_().div_(total[..., lanes])
        factors = _dropout_factors(tiling, block, draw, is_backward=True)
        means = (grad * block.of_queries(out)).sum(-1, keepdim=True)
        of_scores = _rounded((grad @ v.mT * factors - means) * weights, tiling)
        block.of_queries(dq).add_(of_scores @ k * tiling.scale)
        of_keys = of_scores.mT @ q * tiling.scale
        of_values = _rounded(weights * factors, tiling).mT @ grad
        for whole, share in ((dk, of_keys), (dv, of_values)):
            block.of_keys(whole).add_(share.unflatten(1, (whole.shape[1], -1)).sum(2))
