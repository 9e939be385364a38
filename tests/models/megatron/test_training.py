"""The losses and gradient norms of `programs/scenarios.py`, against Megatron's own layers."""

import pytest
import torch
from torch.testing import assert_close

RECIPES = ["delayed", "tensorwise", "mxfp8", "blockwise"]
FLOAT32, BFLOAT16, FP8 = 1e-5, 4e-3, 0.02


def steps(results, name):
    """Gives a scenario's losses and the norms of its gradients."""
    assert not isinstance(results[name], str), results[name]
    losses, norms = torch.tensor(results[name], dtype=torch.float64).T
    assert losses[-1] < 0.9 * losses[0], "it does not learn"
    return losses, norms


def assert_follows(actual, expected, tolerance):
    assert_close(actual[0], expected[0], rtol=tolerance, atol=0)
    assert_close(actual[1], expected[1], rtol=10 * tolerance, atol=0)


def pairs(**names_by_reference):
    return [(name, key) for key, names in names_by_reference.items() for name in names.split()]


@pytest.mark.parametrize(
    ("name", "local"),
    pairs(
        local="dense fused recomputed offloaded distributed_optimizer",
        local_llama="llama fused_qkv operations",
        local_experts="experts grouped grouped_fused selective",
        local_packed="packed packed_fused",
        local_latent="latent",
        local_sgd="sgd",
    ),
)
def test_in_float32_it_equals_the_local_spec(one_rank, name, local):
    assert_follows(steps(one_rank, name), steps(one_rank, local), FLOAT32)


@pytest.mark.parametrize("name", ["bf16", "fp16", "fused_softmax", "precision_aware"])
def test_in_16_bits_it_follows_the_local_spec(one_rank, name):
    assert_follows(steps(one_rank, name), steps(one_rank, "local_bf16"), BFLOAT16)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("suffix", "local"), [("", "local"), ("_grouped", "local_experts")])
def test_each_fp8_recipe_follows_the_local_spec(one_rank, recipe, suffix, local):
    assert_follows(steps(one_rank, recipe + suffix), steps(one_rank, local), FP8)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_fp8_recipe_does_round(one_rank, recipe):
    assert one_rank[recipe][0] != one_rank["bf16"][0]


@pytest.mark.parametrize(
    ("name", "plain"),
    pairs(
        dropout="dropout_recomputed",
        te_tracker="te_tracker_recomputed",
        delayed_dropout="delayed_recomputed",
        tensorwise="tensorwise_selective",
        delayed_latent="delayed_latent_selective",
    ),
)
def test_recomputation_repeats_the_dropout_and_the_scales(one_rank, name, plain):
    assert_follows(steps(one_rank, name), steps(one_rank, plain), FLOAT32)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("fp4", "fp4"),
        ("fp8_attention", "fp8_dot_product_attention"),
        ("fp8_param", "fp8_param"),
        ("no_fp8_wgrad", "fp8_wgrad"),
        ("custom_recipe", "fp8_recipe='custom'"),
        ("latent_fused", "apply_rope_fusion"),
        ("offloaded_optimizer", "optimizer_cpu_offload"),
        ("graphs", "cuda_graph_impl"),
    ],
)
def test_what_is_not_offered_names_compat_and_the_option(one_rank, name, option):
    error = one_rank[name].splitlines()[-1]
    assert error.startswith("NotImplementedError: compat")
    assert option in error


@pytest.mark.parametrize(
    ("name", "local"),
    pairs(
        local="data tensor sequence pipeline context saved_data saved_tensor",
        local_packed="context_packed",
        local_experts="expert sequence_experts",
    ),
)
def test_two_ranks_equal_the_local_spec_on_one(one_rank, two_ranks, name, local):
    for rank in two_ranks:
        assert_follows(steps(rank, name), steps(one_rank, local), FLOAT32)


@pytest.mark.parametrize(
    ("name", "local"), pairs(local="tensor_delayed", local_experts="expert_delayed")
)
def test_two_ranks_in_fp8_follow_the_local_spec(one_rank, two_ranks, name, local):
    assert_follows(steps(two_ranks[0], name), steps(one_rank, local), FP8)


def test_a_checkpoint_keeps_the_experts_fp8_scales(two_ranks):
    assert two_ranks[0]["saved_expert_delayed"] == two_ranks[0]["expert_delayed"]


@pytest.mark.parametrize("name", ["saved_precision_aware", "saved_by_bucket"])
def test_a_checkpoint_keeps_the_remainders_of_the_master_weights(two_ranks, name):
    steps(two_ranks[0], name)
    assert two_ranks[0][name] == two_ranks[0]["data_precision_aware"]


def test_tensor_parallel_shards_start_apart(two_ranks):
    first, second = (rank["shards"] for rank in two_ranks)
    assert first.keys() == second.keys()
    apart = {name for name in first if first[name] != second[name]}
    assert apart == {name for name in first if name.endswith(".weight") and "norm" not in name}


@pytest.mark.parametrize(
    "name", ["dense", "llama", "grouped", "grouped_fused", "offloaded", "distributed_optimizer"]
)
def test_the_simulated_npu_matches_the_cpu(one_rank, npu, name):
    assert_follows(steps(npu, name), steps(one_rank, name), FLOAT32)


def test_the_simulated_npu_in_bfloat16(one_rank, npu):
    assert_follows(steps(npu, "precision_aware"), steps(one_rank, "precision_aware"), BFLOAT16)


def test_the_simulated_npu_repeats_its_dropout(npu):
    assert_follows(steps(npu, "dropout_recomputed"), steps(npu, "dropout"), FLOAT32)
