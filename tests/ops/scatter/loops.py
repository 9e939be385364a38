"""Reductions over groups, one element at a time, and seeded layouts of an index to try them on."""

import itertools
import math
import random

import torch


def reduce_by_loop(src, index, dim, count, reduction, start=None):
    """Return values and winners. `index` has the shape of `src`, and -1 for an element in no group.

    Floats are worked on in float64, through autograd. `start` holds the values of an `out`.
    """
    shape = [*src.shape[:dim], count, *src.shape[dim + 1 :]]
    src = src.double() if src.is_floating_point() else src.long()
    values, winners = [], []
    for place in itertools.product(*map(range, shape)):
        line = (*place[:dim], slice(None), *place[dim + 1 :])
        members = [row for row, group in enumerate(index[line].tolist()) if group == place[dim]]
        first = None if start is None else start[place].to(src.dtype)
        value, winner = _reduce_members(src[line], members, reduction, first)
        values.append(value)
        winners.append(winner)
    return torch.stack(values).view(shape), torch.tensor(winners).view(shape)


def _reduce_members(line, members, reduction, first):
    nobody, zero = len(line), line[:0].sum()
    if reduction == "mul":
        return math.prod(line[members], start=zero + (1 if first is None else first)), nobody
    if reduction in ("sum", "mean"):
        total = line[members].sum() + (0 if first is None else first)
        return total / max(len(members), 1) if reduction == "mean" else total, nobody
    sign = 1 if reduction == "max" else -1
    best, winner = -math.inf if first is None else sign * first.item(), nobody
    for row in members:
        if sign * line[row].item() > best:
            best, winner = sign * line[row].item(), row
    if winner == nobody:
        return zero + (0 if first is None else first), nobody
    return line[winner], winner


def with_ties(*shape, dtype=torch.float64):
    values = torch.randint(-3, 4, shape).to(dtype)
    return values.requires_grad_(dtype.is_floating_point)


def scatter_layouts(count):
    """Yield the shape of `src`, an axis, an index of up to 4 groups, and that index in full."""
    choose = random.Random(0)
    for _ in range(count):
        shape = [choose.randint(1, 3) for _ in range(choose.randint(1, 4))]
        dim = choose.randrange(len(shape))
        shape[dim] = choose.randint(1, 9)
        if choose.random() < 0.3:
            index = torch.randint(4, [shape[dim]])
            full = index.view([-1 if axis == dim else 1 for axis in range(len(shape))])
        else:
            rank = choose.randint(max(dim + 1, min(2, len(shape))), len(shape))
            sizes = [size if choose.random() < 0.7 else 1 for size in shape[:rank]]
            index = torch.randint(4, sizes)
            full = index.view(sizes + [1] * (len(shape) - rank))
        full = full.expand(shape)
        yield shape, dim, full if choose.random() < 0.2 else index, full


def segment_layouts(count):
    """Yield the shape of `src`, an axis, pointers of 4 segments, and each element's segment."""
    choose = random.Random(0)
    for _ in range(count):
        batch = [choose.randint(1, 3) for _ in range(choose.randint(0, 2))]
        channels = [choose.randint(1, 3) for _ in range(choose.randint(0, 2))]
        rows = choose.randint(1, 9)
        sizes = [size if choose.random() < 0.7 else 1 for size in batch]
        indptr = torch.randint(rows + 1, [*sizes, 5]).sort().values
        segments = (indptr[..., None, :] <= torch.arange(rows)[:, None]).sum(-1) - 1
        segments = segments.masked_fill(segments == 4, -1).view(*sizes, rows, *[1] * len(channels))
        shape = [*batch, rows, *channels]
        yield shape, len(batch), indptr, segments.expand(shape)


def assert_same_with_gradients(actual, expected, *inputs):
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(expected)
    gradients = [
        torch.autograd.grad(result, inputs, weights, materialize_grads=True)
        for result in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)
