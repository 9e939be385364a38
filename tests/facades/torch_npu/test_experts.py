"""torch_npu's grouped product and permutations, against loops in float64."""

import pytest
import torch
from torch.testing import assert_close

from compat.torch_npu import npu_grouped_matmul, npu_moe_token_permute, npu_moe_token_unpermute

SIZES = [3, 0, 4]
GROUPS = [
    {"group_list": torch.tensor([3, 3, 7]), "group_type": 0},
    {"group_list": torch.tensor(SIZES), "group_type": 0, "group_list_type": 1},
    {"group_list": [3, 3, 7]},
]


def products(x, weight, bias):
    groups = zip(x[:7].double().split(SIZES), weight.double(), bias, strict=True)
    return [(rows @ matrix + its_bias).float() for rows, matrix, its_bias in groups]


@pytest.mark.parametrize("groups", GROUPS)
def test_groups_of_rows(groups, backend):
    """The last row is in no group."""
    x, weight, bias = leaves = torch.randn(8, 5), torch.randn(3, 5, 6), torch.randn(3, 6)
    expected = products(*leaves)
    assert_close(npu_grouped_matmul([x], list(weight), bias=list(bias), **groups), expected)
    transposed = weight.mT.contiguous().mT
    (joined,) = npu_grouped_matmul([x], [transposed], bias=[bias], split_item=2, **groups)
    assert_close(joined, torch.cat([*expected, torch.zeros(1, 6)]))

    leaves, grad = [each.requires_grad_() for each in leaves], torch.randn(7, 6)
    (joined,) = npu_grouped_matmul([x], [weight], bias=[bias], split_item=3, **groups)
    results = joined[:7], torch.cat(products(*leaves))
    assert_close(*[torch.autograd.grad(each, leaves, grad) for each in results])


def test_a_tensor_for_each_group(backend):
    x, weight = [torch.randn(2, 3, 4), torch.randn(1, 5)], [torch.randn(4, 2), torch.randn(5, 2)]
    expected = [(a.double() @ b.double()).float() for a, b in zip(x, weight, strict=True)]
    assert_close(npu_grouped_matmul(x, weight, group_type=-1), expected)


def test_groups_of_terms_give_the_weights_gradient(backend):
    x, grad = torch.randn(7, 5), torch.randn(7, 6)
    pairs = zip(x.double().split(SIZES), grad.double().split(SIZES), strict=True)
    found = npu_grouped_matmul([x.T], [grad], split_item=3, **GROUPS[1] | {"group_type": 2})
    assert_close(found, [torch.stack([a.T @ b for a, b in pairs]).float()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_list": [3, 2, 7]}, "must hold running totals"),
        ({"group_list": [3, 3, 8]}, "must have groups within 7 rows"),
        ({"group_list": [3, 7]}, "weight must have a part for each of 2 groups"),
        ({"scale": [torch.ones(3, 6)]}, "compat's npu_grouped_matmul has no quantisation"),
    ],
)
def test_a_bad_product_is_named(options, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        npu_grouped_matmul([torch.ones(7, 5)], [torch.ones(3, 5, 6)], **options)


@pytest.mark.parametrize(("kept", "rows"), [(None, 6), (0, 6), (4, 4), (-1, 5), (9, 6), (-9, 0)])
def test_there_and_back(kept, rows, backend):
    tokens, probs = leaves = [torch.randn(3, size, requires_grad=True) for size in (5, 2)]
    copies, places = npu_moe_token_permute(tokens, torch.tensor([[2, 0], [1, 2], [0, 1]]), kept)
    assert (places.dtype, places.tolist()) == (torch.int32, [4, 0, 2, 5, 1, 3])
    assert torch.equal(copies, tokens[[0, 2, 1, 2, 0, 1][:rows]])
    is_kept = (places < rows).view(3, 2)
    unweighted = tokens.repeat_interleave(2, 0) * is_kept.view(6, 1)
    assert_close(npu_moe_token_unpermute(copies, places), unweighted)
    results = (
        npu_moe_token_unpermute(copies, places, probs),
        tokens * (probs * is_kept).sum(1, True),
    )
    assert_close(*results)
    assert_close(*[torch.autograd.grad(each.square().sum(), leaves) for each in results])


@pytest.mark.parametrize("places", [[0, 0], [-1, 1], [0, 2]])
def test_places_that_are_no_permutation_are_refused(places):
    with pytest.raises(ValueError, match="sorted_indices must hold each of 0 to 1 once"):
        npu_moe_token_unpermute(torch.ones(2, 3), torch.tensor(places))
