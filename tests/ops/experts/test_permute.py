"""The permutations, against float64 products with a dense matrix that lists each row's token."""

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te

pytestmark = pytest.mark.verifies("moe_permute", "moe_unpermute")
TOKENS, EXPERTS, HIDDEN = 11, 5, 7


def ragged_mask():
    """Tokens have different numbers of experts, one has none, and so has one expert."""
    mask = torch.rand(TOKENS, EXPERTS) < 0.5
    mask[3], mask[:, 1], mask[0, 0] = False, False, True
    return mask


def selector(pairs, width):
    """`[rows, tokens, width]`, with a 1 at each row's pair of token and choice, if it has one."""
    dense = torch.zeros(len(pairs), TOKENS, width, dtype=torch.float64)
    for row, pair in enumerate(pairs):
        if pair is not None:
            dense[row][pair] = 1
    return dense


def pairs_by_expert(mask):
    return [[(t, e) for t in range(TOKENS) if mask[t, e]] for e in range(EXPERTS)]


def assert_same_with_gradients(function, formula, *shapes):
    inputs = [torch.randn(shape[::-1]).t().requires_grad_() for shape in shapes]
    wide = [each.detach().double().requires_grad_() for each in inputs]
    actual, expected = function(*inputs), formula(*wide)
    assert_close(actual, [each.float() for each in expected])
    grads = [torch.randn_like(each) for each in actual]
    right = torch.autograd.grad(expected, wide, grads)
    assert_close(torch.autograd.grad(actual, inputs, grads), [each.float() for each in right])


def there_and_back(dense):
    def formula(x, probs, y):
        back = torch.einsum("rte,te,rh->th", dense, probs, y)
        return dense.sum(2) @ x, (dense * probs).sum((1, 2)), back, dense.sum(2).T @ y

    return formula


@pytest.mark.parametrize("spare", [0, -4, 3, 60])
def test_a_mask_with_as_many_rows_as_it_needs_or_fewer_or_more(backend, spare):
    mask = ragged_mask()
    pairs = [pair for group in pairs_by_expert(mask) for pair in group]
    rows = len(pairs) + spare
    dense = selector([*pairs, *[None] * 60][:rows], EXPERTS)

    def function(x, probs, y):
        *results, places = te.moe_permute_with_probs(x, probs, mask, torch.tensor(rows))
        assert torch.equal(te.moe_permute(x, mask.int(), rows)[0], results[0])
        return *results, te.moe_unpermute(y, places, probs, x.shape), te.moe_unpermute(y, places)

    shapes = (TOKENS, HIDDEN), mask.shape, (rows, HIDDEN)
    assert_same_with_gradients(function, there_and_back(dense), *shapes)


@pytest.mark.parametrize("align", [1, 4])
def test_a_mask_with_padding(backend, align):
    mask = ragged_mask()
    groups = [[*group, *[None] * (-len(group) % align)] for group in pairs_by_expert(mask)]
    dense = selector([pair for group in groups for pair in group], EXPERTS)

    def function(x, probs, y):
        found = te.moe_permute_and_pad_with_probs(x, probs, mask, mask.sum(0), align)
        *results, places, offsets, counts = found
        assert counts.tolist() == list(map(len, groups))
        before = [sum(group.count(None) for group in groups[:e]) for e in range(EXPERTS)]
        assert offsets is None if align == 1 else offsets.tolist() == before
        weighted = te.moe_unpermute(y, places, probs, x.shape, pad_offsets=offsets)
        return *results, weighted, te.moe_unpermute(y, places, pad_offsets=offsets)

    shapes = (TOKENS, HIDDEN), mask.shape, (len(dense), HIDDEN)
    assert_same_with_gradients(function, there_and_back(dense), *shapes)


@pytest.mark.parametrize(("topk", "rows"), [(1, 0), (3, 0), (3, 20)])
def test_indices(backend, topk, rows):
    experts = torch.randint(EXPERTS, (TOKENS, topk), dtype=torch.int32)
    pairs = sorted(((t, k) for t in range(TOKENS) for k in range(topk)), key=experts.__getitem__)
    dense = selector(pairs[: rows or None], topk)

    def function(x, probs, y):
        result, places = te.moe_permute(x, experts, rows, map_type="index")
        return result, te.moe_unpermute(y, places, probs, map_type="index")

    shapes = (TOKENS, HIDDEN), experts.shape, (len(dense), HIDDEN)
    assert_same_with_gradients(function, lambda *args: there_and_back(dense)(*args)[::2], *shapes)


@pytest.mark.parametrize("sizes", [[3, 0, 5, 1, 0, 2], [0, 0, 4, 0], [6]])
def test_chunks(backend, sizes):
    order, rows = torch.randperm(len(sizes)), sum(sizes)

    def function(x, probs):
        given = torch.tensor(sizes), order
        results = te.moe_sort_chunks_by_index_with_probs(x, probs, *given)
        assert torch.equal(te.moe_sort_chunks_by_index(x, *given), results[0])
        return results

    def formula(*tensors):
        return [torch.cat([each.split(sizes)[chunk] for chunk in order]) for each in tensors]

    assert_same_with_gradients(function, formula, (rows, HIDDEN), (rows,))


def test_16_bit_rows_are_summed_in_float32(backend):
    _, places = te.moe_permute(torch.ones(1, 1), torch.ones(1, 3), 3)
    rows = torch.tensor([[256.0], [1], [1]], dtype=torch.bfloat16)
    assert te.moe_unpermute(rows, places).item() == 258
