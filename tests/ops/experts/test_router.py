"""The router, against a float64 formula that takes one token at a time."""

import pytest
import torch
from torch.testing import assert_close

from compat.transformer_engine.pytorch import router

SCORES = {
    "softmax": lambda row: row.exp() / row.exp().sum(),
    "sigmoid": lambda row: 1 / (1 + (-row).exp()),
    "sqrtsoftplus": lambda row: row.exp().log1p().sqrt(),
}


def best(values, count, among=None):
    return sorted(among or range(len(values)), key=lambda place: -values[place])[:count]


def route_one(row, topk, pre_softmax, groups, group_topk, factor, score, bias):
    late = score == "softmax" and not pre_softmax
    scores = row if late else SCORES[score](row)
    ranked, allowed = (scores if bias is None else scores + bias).tolist(), None
    if group_topk:
        members = torch.arange(len(row)).view(groups, -1).tolist()
        merits = [sum(ranked[e] for e in best(ranked, topk // group_topk, m)) for m in members]
        allowed = [expert for group in best(merits, group_topk) for expert in members[group]]
    chosen = best(ranked, topk, allowed)
    probs = SCORES[score](scores[chosen]) if late else scores[chosen]
    probs = probs / probs.sum() if score != "softmax" and topk > 1 else probs
    return probs * (factor or 1) @ torch.eye(len(row), dtype=row.dtype)[chosen]


def leaves(*shape):
    values = torch.randn(shape, requires_grad=True)
    return values, values.detach().double().requires_grad_()


def assert_same_with_gradient(actual, given, expected, wide):
    grad = torch.randn_like(actual)
    assert_close(actual, expected.float())
    right = torch.autograd.grad(expected, wide, grad)[0]
    assert_close(torch.autograd.grad(actual, given, grad)[0], right.float())


@pytest.mark.verifies("moe_route")
@pytest.mark.parametrize(("topk", "groups"), [(1, (None, None)), (3, (None, None)), (4, (4, 2))])
@pytest.mark.parametrize(
    ("score", "pre_softmax", "factor", "biased"),
    [
        ("softmax", False, None, False),
        ("softmax", True, 2.5, False),
        ("sigmoid", False, None, False),
        ("sigmoid", False, 2.5, True),
        ("sqrtsoftplus", True, None, True),
    ],
)
def test_the_choice_and_its_probabilities(
    backend, topk, groups, score, pre_softmax, factor, biased
):
    logits, wide = leaves(3, 5, 12)
    settings = topk, pre_softmax, *groups, factor, score, torch.randn(12) / 4 if biased else None
    probs, mask = router.fused_topk_with_score_function(logits, *settings)
    expected = torch.stack([route_one(row, *settings) for row in wide.flatten(0, 1)]).view_as(wide)
    assert_close(mask, expected != 0)
    assert_same_with_gradient(probs, logits, expected, wide)


@pytest.mark.verifies("moe_scores")
@pytest.mark.parametrize("score", SCORES)
def test_the_scores_for_the_loss(backend, score):
    logits, wide = leaves(9, 7)
    mask, scores = router.fused_compute_score_for_moe_aux_loss(logits, 2, score)
    expected = torch.stack([SCORES[score](row) / SCORES[score](row).sum() for row in wide])
    assert mask.nonzero()[:, 1].view(9, 2).tolist() == [sorted(best(row, 2)) for row in expected]
    assert_same_with_gradient(scores, logits, expected, wide)
    halved = router.fused_compute_score_for_moe_aux_loss(logits.bfloat16(), 2, score)
    assert halved[1].dtype == torch.float32


@pytest.mark.verifies("moe_balance_loss")
@pytest.mark.parametrize("total", [50_000, torch.tensor(50_000)], ids=["int", "tensor"])
def test_the_loss(backend, total):
    (probs, wide), counts = leaves(9, 8), torch.randint(50_000, (8,))
    loss = router.fused_moe_aux_loss(probs, counts, total, 4, 2, 1e4)
    assert_same_with_gradient(loss, probs, (wide * counts).sum() * 4e4 / 2 / 50_000**2, wide)


def plain(logits, topk, score="sigmoid", bias=None, **options):
    return router.fused_topk_with_score_function(
        logits, topk, False, None, None, None, score, bias, **options
    )


def test_a_tie_goes_to_the_first_expert_in_each_form_of_the_map(backend):
    logits = torch.zeros(1, 70).index_fill(1, torch.tensor([9]), 1)
    assert plain(logits, 3)[1].nonzero()[:, 1].tolist() == [0, 1, 9]
    assert plain(logits, 3, routing_map_format="bitmap_u8")[1].tolist() == [[3, 2, *[0] * 7]]
    buffer = torch.empty(1, 3, dtype=torch.int16)
    assert plain(logits, 3, topk_indices=buffer)[1] is buffer
    assert buffer.tolist() == [[9, 0, 1]]


@pytest.mark.parametrize("score", SCORES)
def test_huge_logits_have_finite_gradients_and_no_token_is_fine(backend, score):
    logits = torch.tensor([[-200.0, -300, -400], [200, 100, -200]], requires_grad=True)
    probs = plain(logits, 2, score)[0]
    assert torch.autograd.grad(probs.square().sum(), logits)[0].isfinite().all()
    assert [each.shape for each in plain(logits[:0], 2, score)] == [(0, 3)] * 2


def test_quantile_balancing_counts_each_experts_margin(backend):
    scores, bias = torch.tensor([[0.9, 0.5, 0.2], [0.1, 0.7, 0.35]]), torch.tensor([0, 0.05, 0.1])
    histogram, bounds = torch.ones(3, 4, dtype=torch.int32), torch.tensor([-0.4, 0.4])
    options = {
        "qb_histogram": histogram,
        "qb_bin_bounds": bounds,
        "qb_histogram_mode": "two_kernel",
    }
    assert plain(scores.logit(), 1, bias=bias, **options)[1].nonzero()[:, 1].tolist() == [0, 1]
    # The cutoffs are 0.55 and 0.45, so the margins are -0.35, 0.05, 0.35 and 0.35, -0.25, 0.1.
    assert (histogram - 1).tolist() == [[1, 0, 0, 1], [1, 0, 1, 0], [0, 0, 1, 1]]
