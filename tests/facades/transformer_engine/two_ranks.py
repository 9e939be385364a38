"""What each of two gloo processes checks: `python two_ranks.py RANK STORE_FILE`."""

import itertools
import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common.recipe import (
    DelayedScaling,
    Float8CurrentScaling,
    MXFP8BlockScaling,
)

RANK = int(sys.argv[1])
# Shards of whole blocks, and scales that are shared or powers of two, round as the whole does.
RECIPES = [None, DelayedScaling(), Float8CurrentScaling(True), MXFP8BlockScaling()]


def shard(tensor, axis):
    return tensor if axis is None else tensor.chunk(2, axis)[RANK]


def compare(whole, part, recipe, axis_in, axis_out, call=lambda layer, x: layer(x)):
    """Two steps of a split layer against one process's."""
    pairs = list(zip(whole.parameters(), part.parameters(), strict=True))
    axes = [next((i for i in range(a.dim()) if a.shape[i] != b.shape[i]), None) for a, b in pairs]
    with torch.no_grad():
        for (full, piece), axis in zip(pairs, axes, strict=True):
            piece.copy_(shard(full.normal_(0, 0.2), axis))
    for _ in range(2):
        x, dy = torch.randn(2, 32, 2, 64)
        results = []
        for layer, inputs, incoming in (
            (whole, x, dy),
            (part, shard(x, axis_in), shard(dy, axis_out)),
        ):
            leaf = inputs.clone().requires_grad_()
            with te.autocast(enabled=recipe is not None, recipe=recipe):
                y = call(layer, leaf)
            results.append([y, *torch.autograd.grad(y, [leaf, *layer.parameters()], incoming)])
        for (name, parameter), grad in zip(part.named_parameters(), results[1][2:], strict=True):
            is_norm_of_heads = name.split(".")[-2:-1] in (["q_norm"], ["k_norm"])
            if is_norm_of_heads or getattr(parameter, "sequence_parallel", False):
                dist.all_reduce(grad)
        expected = [
            shard(t, a) for t, a in zip(results[0], [axis_out, axis_in, *axes], strict=True)
        ]
        assert_close(results[1], expected, rtol=1e-4, atol=1e-4)


def check_split_layers():
    group = dist.group.WORLD
    for recipe, sequence in itertools.product(RECIPES, (False, True)):
        tokens, top = 0 if sequence else None, {"tp_group": group, "sequence_parallel": sequence}
        for mode, axes in (("column", (tokens, 2)), ("row", (2, tokens))):
            compare(te.Linear(64, 64), te.Linear(64, 64, parallel_mode=mode, **top), recipe, *axes)
            split = {"tensor_parallel_mode": mode, "sequence_parallel": sequence}
            bias = mode == "column"
            whole, part = (te.ops.Linear(64, 64, bias=bias, **options) for options in ({}, split))
            compare(whole, part, recipe, *axes)
        part = te.LayerNormLinear(64, 64, parallel_mode="column", **top)
        compare(te.LayerNormLinear(64, 64), part, recipe, tokens, 2)
        part = te.LayerNormMLP(64, 128, set_parallel_mode=True, **top)
        compare(te.LayerNormMLP(64, 128), part, recipe, tokens, tokens)


def check_split_transformer_layers():
    angles = te.RotaryPositionEmbedding(8)(32)

    def call(layer, x):
        alibi = {"core_attention_bias_type": "alibi"}
        return layer(x, encoder_output=x.sin(), rotary_pos_emb=angles, **alibi)

    kinds = [
        {"layer_type": "decoder", "softmax_type": "learnable", "qk_norm_type": "RMSNorm"},
        {"fuse_qkv_params": True, "output_layernorm": True},
        {"apply_residual_connection_post_layernorm": True},
        {"parallel_attention_mlp": True},
    ]
    build = partial(te.TransformerLayer, 64, 32, 8, 4, hidden_dropout=0, attention_dropout=0)
    for options, sequence in itertools.product(kinds, (False, True)):
        part = build(tp_size=2, set_parallel_mode=True, sequence_parallel=sequence, **options)
        part.set_tensor_parallel_group(dist.group.WORLD)
        tokens = 0 if sequence else None
        compare(build(**options), part, None, tokens, tokens, call)


def check_row_biases_and_gathered_norm():
    layer = te.ops.Linear(4, 3, tensor_parallel_mode="row")
    torch.nn.init.constant_(layer.bias, RANK + 1)
    assert layer(torch.zeros(2)).tolist() == [3, 3, 3]
    assert "basic_ops.2._extra_state" in layer.state_dict()
    layer = te.LayerNormLinear(
        4,
        6,
        sequence_parallel=True,
        tp_size=2,
        parallel_mode="column",
        return_layernorm_output=True,
        return_layernorm_output_gathered=True,
    )
    layer.set_tensor_parallel_group(dist.group.WORLD)
    x = torch.randn(6, 4)
    y, normed = layer(shard(x, 0))
    assert_close(normed, torch.nn.functional.layer_norm(x, [4]))
    assert_close(y, normed @ layer.weight.T)


def check_amax_reduction():
    for reduce, ceiling in ((True, 8), (False, 2 + 6 * RANK)):
        layer = te.Linear(1, 1, bias=False, init_method=torch.nn.init.ones_)
        for value in (2.0 + 6 * RANK, 1e9):
            with te.autocast(recipe=DelayedScaling(reduce_amax=reduce)):
                y = layer(torch.tensor([value]))
        assert y == ceiling


def check_sizes_that_do_not_divide():
    with pytest.raises(ValueError, match="out_features is 3"):
        te.ops.BasicLinear(4, 3, tensor_parallel_mode="column")
    with pytest.raises(ValueError, match="sequence axis"):
        te.ops.Linear(4, 3, tensor_parallel_mode="row", sequence_parallel=True)(torch.ones(3, 2))


torch.manual_seed(0)
torch.set_num_threads(1)
store = f"file://{sys.argv[2]}"
dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=RANK)
check_split_layers()
check_split_transformer_layers()
check_row_biases_and_gathered_norm()
check_amax_reduction()
check_sizes_that_do_not_divide()
dist.barrier()
dist.destroy_process_group()
print("passed")
