"""`GroupedLinear` against a `Linear` for each expert; padding; and every refusal of the experts."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import compat
import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common import recipe
from compat.transformer_engine.pytorch import router

SIZES = [37, 0, 140, 1]
RECIPES = {
    "delayed": recipe.DelayedScaling(amax_history_len=2, margin=1),
    "current": recipe.Float8CurrentScaling(),
    "mx": recipe.MXFP8BlockScaling(),
    "tiles": recipe.Float8BlockScaling(),
}


def with_singles(inner=40, outer=24, **options):
    grouped = te.GroupedLinear(len(SIZES), inner, outer, **options)
    singles = [te.Linear(inner, outer, **options) for _ in SIZES]
    for expert, single in enumerate(singles):
        for kind, parameter in single.named_parameters():
            torch.nn.init.normal_(parameter, std=3.0**-expert)
            getattr(grouped, f"{kind}{expert}").data.copy_(parameter)
    return grouped, singles


def uneven(features):
    """Each expert's rows have a size of their own, which one shared scale would not fit."""
    return torch.cat([torch.randn(n, features) * 9.0**-e for e, n in enumerate(SIZES)])


def one_by_one(singles, x):
    return torch.cat([single(rows) for single, rows in zip(singles, x.split(SIZES), strict=True)])


def assert_near(actual, expected):
    """Each expert is held to its own size."""
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("name", RECIPES)
def test_fp8_gives_what_a_linear_layer_for_each_expert_gives(name):
    grouped, singles = with_singles(150, 140)
    theirs = [parameter for single in singles for parameter in single.parameters()]
    for _ in range(3):
        x, grad = uneven(150).requires_grad_(), uneven(140)
        with te.autocast(recipe=RECIPES[name]):
            actual, expected = grouped(x, SIZES), one_by_one(singles, x)
        found = torch.autograd.grad(actual, [x, *grouped.parameters()], grad)
        right = torch.autograd.grad(expected, [x, *theirs], grad)
        for pair in zip(
            (*actual.split(SIZES), *found[0].split(SIZES), *found[1:]),
            (*expected.split(SIZES), *right[0].split(SIZES), *right[1:]),
            strict=True,
        ):
            assert_near(*pair)
        assert not torch.allclose(actual, grouped(x, SIZES), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_fp8_weights_are_kept_until_a_first_microbatch_or_a_change(name):
    (grouped, singles), x = with_singles(), uneven(40)

    def output(first):
        with te.autocast(recipe=RECIPES[name]):
            pairs = zip(singles, x.split(SIZES), strict=True)
            expected = torch.cat([single(rows, first) for single, rows in pairs])
            actual = grouped(x, SIZES, first)
        assert_near(actual, expected)
        return actual

    with torch.inference_mode():
        output(True)
    before = output(False)
    for weight in (grouped.weight0, singles[0].weight):
        weight.data.zero_()  # As Megatron's optimizer writes, unseen by torch.
    assert (output(False) - before).norm() < 0.1 * before.norm()
    assert_close(output(True)[0], grouped.bias0)
    for weight in (*grouped.parameters(), *torch.nn.ModuleList(singles).parameters()):
        weight.detach().add_(0.01)
    assert not torch.allclose(output(False)[0], grouped.bias0)


def test_calibration_records_each_experts_scales_and_a_checkpoint_keeps_them():
    (grouped, singles), x = with_singles(), uneven(40)
    with te.autocast(enabled=False, calibrating=True, recipe=RECIPES["delayed"]):
        assert_close(grouped(x, SIZES), one_by_one(singles, x))
    restored = te.GroupedLinear(len(SIZES), 40, 24)
    restored.load_state_dict(grouped.state_dict())
    scales = torch.cat([single.fp8_meta["scaling_fwd"].scale for single in singles])
    assert len(scales.unique()) == 8  # The idle expert's input and the outputs keep 1.
    assert_close(restored.fp8_meta["scaling_fwd"].scale, scales)


@pytest.mark.parametrize("name", [None, *RECIPES])
def test_a_rank_without_tokens_gets_zero_gradients(name):
    layer, x = te.GroupedLinear(2, 8, 4), torch.ones(0, 8, requires_grad=True)
    rows, places = te.moe_permute(x, torch.ones(0, 2), 0)
    with te.autocast(enabled=name is not None, recipe=RECIPES.get(name)):
        te.moe_unpermute(layer(rows, [0, 0]), places, torch.ones(0, 2)).sum().backward()
    assert x.grad.shape == x.shape
    assert_close([p.grad for p in layer.parameters()], [0 * p for p in layer.parameters()])


def test_the_state_has_the_originals_keys_and_a_stacked_one_loads():
    layer = te.GroupedLinear(2, 6, 4)
    assert list(layer.state_dict()) == ["weight0", "bias0", "weight1", "bias1", "_extra_state"]
    weights, biases = torch.randn(2, 4, 6), torch.randn(2, 1, 4)
    layer.load_state_dict({"weight": weights, "bias": biases})
    assert_close([layer.weight1, layer.bias1], [weights[1], biases[1, 0]])
    split = te.GroupedLinear(2, 6, 4, bias=False, tp_size=2, parallel_mode="row")
    assert (split.weight1.shape, split.weight1.partition_dim, split.bias1.shape) == (
        (4, 3),
        1,
        (0,),
    )


def test_autocast_leading_axes_returned_biases_and_buffers():
    grouped, singles = with_singles(return_bias=True)
    x = uneven(40).requires_grad_()
    out, dgrad = (torch.empty(len(x), n, dtype=torch.bfloat16) for n in (24, 40))
    with torch.autocast("cpu"):
        y, biases = grouped(x.view(2, -1, 40), torch.tensor(SIZES), out=out, dgrad_out=dgrad)
        pairs = [single(rows) for single, rows in zip(singles, x.split(SIZES), strict=True)]
    assert_close(y, torch.cat([rows for rows, _ in pairs]).view(2, -1, 24))
    assert_close(biases, [bias for _, bias in pairs])
    y.sum().backward()
    assert (y.data_ptr(), grouped.weight0.grad.dtype) == (out.data_ptr(), torch.float32)
    assert_close(dgrad.float(), x.grad)


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_microbatches_add_up_in_main_grad_or_grad_now_or_later(fused, delayed):
    options = {"fuse_wgrad_accumulation": fused, "delay_wgrad_compute": delayed}
    layer = te.GroupedLinear(3, 2, 2, params_dtype=torch.bfloat16, **options)
    weights, hooked = [layer.weight0, layer.weight1, layer.weight2], []
    layer.register_wgrad_accumulation_and_reduce_hooks(partial(hooked.append, 1))
    for weight in weights:
        weight.main_grad = torch.full((2, 2), torch.nan)
    x = torch.tensor([[256.0], [1], [3]]).expand(3, 2)
    for first in (True, False):
        layer(x, [2, 0, 1], is_first_microbatch=first).sum().backward()
    if delayed:
        assert weights[0].grad is None
        assert weights[0].main_grad.isnan().all()
    for _ in range(3):
        layer.backward_dw()
    assert len(hooked) == 2 * delayed
    totals = [(weight.main_grad if fused else weight.grad).unique().item() for weight in weights]
    assert totals == [514 if fused else 512, 0, 6]  # 257 is no bfloat16.
    assert layer.bias0.grad.tolist() == [4, 4]


def test_a_frozen_expert_and_a_copy():
    layer = copy.deepcopy(te.GroupedLinear(2, 3, 3))
    layer.weight0.requires_grad_(False)
    layer(torch.ones(2, 3), [1, 1]).sum().backward()
    assert (layer.weight0.grad, layer.weight1.grad.sum()) == (None, 9)


@pytest.mark.parametrize(("name", "padded"), [("delayed", [16, 0, 48]), ("mx", [32, 0, 64])])
def test_padding_follows_the_recipe_and_unpadding_undoes_it(name, padded):
    sizes, x = [3, 0, 33], torch.randn(36, 2, requires_grad=True)
    with te.autocast(recipe=RECIPES[name]):
        y, new_sizes = te.Fp8Padding(3)(x, sizes)
        back = te.Fp8Unpadding(3)(y, sizes)
    is_real = torch.cat([torch.arange(n) < size for n, size in zip(padded, sizes, strict=True)])
    assert new_sizes == padded
    assert_close((y[is_real], back, y[~is_real].any()), (x, x, torch.tensor(False)))
    assert_close(torch.autograd.grad(y, x, y + 1, retain_graph=True)[0], x + 1)
    assert_close(torch.autograd.grad(back, y, x + 1)[0], (y + 1) * is_real[:, None])
    assert te.Fp8Padding(3, 3)(x, sizes)[0] is x


X, MASK, INTS = torch.ones(4, 8), torch.eye(4, 3).bool(), torch.tensor
PLACES = MASK.int()


def grouped(*args, **options):
    return te.GroupedLinear(2, 8, 4)(*args, **options)


def route(topk=2, groups=(None, None), score="sigmoid", bias=None, **options):
    settings = topk, False, *groups, None, score, bias
    return router.fused_topk_with_score_function(X, *settings, **options)


REFUSALS = {
    r"m_splits must add up to the 4 rows .* \[1, 2\] add up to 3": lambda: grouped(X, [1, 2]),
    "m_splits must have 2 sizes, but has 3": lambda: grouped(X, [1, 1, 2]),
    "m_splits must not be negative": lambda: grouped(X, [5, -1]),
    "m_splits must be a list or a vector of integers": lambda: grouped(X, torch.ones(2) * 2),
    "inp must have 8 features": lambda: grouped(X[:, :3], [2, 2]),
    r"out must have shape \[4, 4\]": lambda: grouped(X, [2, 2], out=X),
    "num_gemms must be at least 1": lambda: te.GroupedLinear(0, 8, 4),
    "needs bias=False": lambda: te.GroupedLinear(2, 8, 4, tp_size=2),
    "out_features is 5": lambda: te.GroupedLinear(
        2, 8, 5, bias=False, tp_size=2, parallel_mode="column"
    ),
    "m_splits must add up to the 4 rows": lambda: te.Fp8Padding(2)(X, [1, 1]),
    "m_splits, once padded to multiples of 16, must add up": lambda: te.Fp8Unpadding(2)(X, [2, 2]),
    r"routing_map must have shape \[4, experts\], not \[3, 4\]": lambda: te.moe_permute(
        X, MASK.T, 3
    ),
    r"routing_map must have shape \[4, topk\]": lambda: te.moe_permute(
        X, PLACES[:, 0], 0, -1, "index"
    ),
    "routing_map must have dtype int32": lambda: te.moe_permute(X, MASK, 0, map_type="index"),
    "num_out_tokens must be at least 0": lambda: te.moe_permute(X, MASK, -1),
    "map_type must be one of": lambda: te.moe_permute(X, MASK, 3, map_type="list"),
    r"probs must have shape \[4, 3\]": lambda: te.moe_permute_with_probs(X, X, MASK, 3),
    "tokens_per_expert must have 3": lambda: te.moe_permute_and_pad_with_probs(X, X, MASK, [3], 4),
    r"but routing_map has \[1, 1, 1\]": lambda: te.moe_permute_and_pad_with_probs(
        X, X, MASK, [2, 1, 0], 4
    ),
    "row_id_map must be the one": lambda: te.moe_unpermute(X, torch.arange(4)),
    r"merging_probs must have shape \[4, 3\]": lambda: te.moe_unpermute(X, PLACES, X),
    r"restore_shape must be \[4, 8\]": lambda: te.moe_unpermute(X, PLACES, None, (5, 8)),
    "pad_offsets, .* do not fit": lambda: te.moe_unpermute(X, PLACES, pad_offsets=INTS([0, 1, 2])),
    "split_sizes must add up": lambda: te.moe_sort_chunks_by_index(X, INTS([1, 2]), INTS([1, 0])),
    "sorted_index must name each": lambda: te.moe_sort_chunks_by_index(
        X, INTS([2, 2]), INTS([1, 1])
    ),
    "topk is 9": lambda: route(9),
    "num_groups, 3, must divide": lambda: route(groups=(3, 1)),
    "must hold topk, 3": lambda: route(3, groups=(4, 1)),
    "score_function must be one of": lambda: route(score="relu"),
    "with an expert_bias": lambda: route(score="softmax", bias=X[0]),
    r"expert_bias must have shape \[8\]": lambda: route(bias=X),
    "routing_map_format must be one of": lambda: route(routing_map_format=2),
    r"topk_indices must have shape \[4, 2\]": lambda: route(topk_indices=PLACES),
    "quantile balancing needs": lambda: route(qb_histogram_mode="two_kernel"),
    r"tokens_per_expert must have shape \[8\]": lambda: router.fused_moe_aux_loss(X, X, 4, 8, 1, 1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()


def test_wide_experts_get_their_gradients_a_few_at_a_time(monkeypatch):
    (grouped, singles), x = with_singles(fuse_wgrad_accumulation=True), uneven(40)
    monkeypatch.setattr("compat._ops.experts.linear._MOST_ON_A_CPU", 3 * 40 * 24)
    ours = [getattr(grouped, f"weight{expert}") for expert in range(len(SIZES))]
    for weight in (*ours, *(single.weight for single in singles)):
        weight.main_grad = torch.zeros_like(weight)
    (grouped(x, SIZES).sum() + one_by_one(singles, x).sum()).backward()
    grouped.fuse_wgrad_accumulation = False
    grouped(x, SIZES).sum().backward()
    for weight, single in zip(ours, singles, strict=True):
        assert_near(weight.main_grad, single.weight.main_grad)
        assert_near(weight.grad, single.weight.main_grad)


def test_main_grad_is_summed_in_place_with_no_copy_of_all_the_gradients():
    options = {"fuse_wgrad_accumulation": True, "params_dtype": torch.bfloat16}
    layer = te.GroupedLinear(3, 2, 2, bias=False, **options)
    for weight in layer.parameters():
        weight.main_grad = torch.zeros(2, 2)
    y = layer(torch.ones(3, 2), [2, 0, 1])
    with compat.trace() as trace:
        y.sum().backward()
    assert [call.op for call in trace.calls] == ["weight_gradient"] * 2


def test_megatrons_virtual_experts_are_refused_by_name():
    layer = te.GroupedLinear(2, 4, 4, bias=False, device="cpu")
    indices = [layer.param_init_meta[name].fp8_meta_index for name, _ in layer.named_parameters()]
    assert indices == [None, None]  # Megatron's FSDP reads these of a model on the meta device.
    layer.register_parameter("weight1", None)
    layer.param_init_meta.pop("weight1", None)
    with pytest.raises(NotImplementedError, match=r"compat .* moe_virtual_expert_load_balance"):
        layer.reset_parameters()
