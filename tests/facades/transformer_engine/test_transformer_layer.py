"""`MultiheadAttention` and `TransformerLayer`, against formulas and transformers' Llama."""

import copy
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common.recipe import DelayedScaling, Float8CurrentScaling

from .attention_formula import (
    assert_same_with_gradients,
    attend,
    bounds,
    laid_out,
    padding_mask,
    randomised,
)

HIDDEN, HEADS, GROUPS, DEPTH = 10, 4, 2, 6
LENGTHS, MEMORY = [5, 1, 3], [2, 6, 4]
ANGLES = torch.randn(6, 1, 1, 4, dtype=torch.float64)
SIZES = {"num_gqa_groups": GROUPS, "kv_channels": DEPTH, "attention_dropout": 0}
new_attention = partial(te.MultiheadAttention, HIDDEN, HEADS, **SIZES)
new_layer = partial(te.TransformerLayer, HIDDEN, 14, HEADS, hidden_dropout=0, **SIZES)


def draw(lengths):
    return [torch.randn(n, HIDDEN, dtype=torch.float64, requires_grad=True) for n in lengths]


def norm(x, weight, bias, eps=1e-5):
    if bias is None:
        return F.rms_norm(x, weight.shape, weight, eps)
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def input_norm(part, options, x):
    weight = part.layer_norm_weight + options.get("zero_centered_gamma", False)
    return norm(x, weight, part.layer_norm_bias)


def affine(part, x, prefix=""):
    bias = getattr(part, f"{prefix}bias")
    return F.linear(x, getattr(part, f"{prefix}weight"), bias if len(bias) else None)


def heads_of(part, options, x, counts):
    """The named projections of `x`. `counts` gives the heads that each has in a group."""
    if not hasattr(part, "weight"):
        return [affine(part, x, f"{name}_").unflatten(1, (-1, DEPTH)) for name in counts]
    group = [name for name, count in counts.items() for _ in range(count)]
    owners = group * GROUPS
    if not options.get("qkv_weight_interleaved", True):
        owners.sort(key=group.index)
    heads = affine(part, x).unflatten(1, (-1, DEPTH))
    return [heads[:, [owner == name for owner in owners]] for name in counts]


def rotated(x, options):
    a, b, c, d = x[..., :4].unbind(-1)
    turned = [-b, a, -d, c] if options.get("rotary_pos_interleaved") else [-c, -d, a, b]
    angles = ANGLES[: len(x), 0]
    first = x[..., :4] * angles.cos() + torch.stack(turned, -1) * angles.sin()
    return torch.cat([first, x[..., 4:]], -1)


def placed(x, module, options):
    """Queries or keys after their norm and rotary embedding."""

    def normalize(x):
        if options.get("qk_norm_type") == "L2Normalization":
            return x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt()
        return norm(x, module.weight, getattr(module, "bias", None), 1e-6) if module else x

    if options.get("qk_norm_before_rope"):
        return rotated(normalize(x), options)
    return normalize(rotated(x, options))


def attention_formula(module, options, x, memory=None, **settings):
    """The output for one sequence, and the input after its norm if it has one."""
    parts = dict(module.named_children())
    first = next(parts[name] for name in parts if name.endswith(("qkv", "query", "query_layer")))
    x = input_norm(first, options, x) if module.input_layernorm else x
    if memory is None:
        q, k, v = heads_of(first, options, x, {"query": 2, "key": 1, "value": 1})
    else:
        (q,) = heads_of(first, options, x, {"query": 2})
        k, v = heads_of(module.key_value, options, memory, {"key": 1, "value": 1})
    q, k = placed(q, module.q_norm, options), placed(k, module.k_norm, options)
    offset, softcap = module.core_attention.softmax_offset, options.get("softcap")
    return affine(module.proj, attend(q, k, v, offset, softcap=softcap, **settings)), x


def mlp_formula(module, options, x):
    x = input_norm(module, options, x)
    return affine(module, F.gelu(affine(module, x, "fc1_"), approximate="tanh"), "fc2_"), x


def layer_formula(module, options, x, memory):
    def join(x, results):
        output, normed = results
        return output + (normed if options.get("apply_residual_connection_post_layernorm") else x)

    before = options.get("window_size", [None])[0]
    attended = attention_formula(module.self_attention, options, x, before=before, after=0)
    if options.get("parallel_attention_mlp"):
        return x + attended[0] + mlp_formula(module.layernorm_mlp, options, x)[0]
    x = join(x, attended)
    if options.get("layer_type") == "decoder":
        window = dict(
            zip(("before", "after"), options.get("enc_dec_window_size", ()), strict=False)
        )
        window["last_with_last"] = options.get("enc_dec_bottom_right_diagonal", True)
        x = join(x, attention_formula(module.inter_attention, options, x, memory, **window))
    x = join(x, mlp_formula(module.layernorm_mlp, options, x))
    if options.get("output_layernorm"):
        return norm(x, module.layernorm.weight, getattr(module.layernorm, "bias", None))
    return x


def real_tokens(y, form, slots=LENGTHS):
    rows = y.split(slots) if form == "thd" else y.unbind(form.index("b"))
    return torch.cat([row[:length] for row, length in zip(rows, LENGTHS, strict=True)])


ATTENTION_OPTIONS = [
    {},
    {"input_layernorm": True, "zero_centered_gamma": True, "qk_norm_type": "LayerNorm"},
    {"fuse_qkv_params": True, "qk_norm_type": "RMSNorm", "qk_norm_before_rope": True},
    {"fuse_qkv_params": True, "qkv_weight_interleaved": False, "bias": False, "softcap": 0.9},
    {"input_layernorm": True, "normalization": "RMSNorm", "fuse_qkv_params": True},
    {"qk_norm_type": "L2Normalization", "rotary_pos_interleaved": True},
    {"softmax_type": "learnable"},
]


@pytest.mark.parametrize("options", ATTENTION_OPTIONS, ids=" ".join)
@pytest.mark.parametrize("kind", ["self", "cross"])
@pytest.mark.parametrize("form", ["sbhd", "bshd", "thd"])
def test_multihead_attention(options, kind, form):
    module = new_attention(attention_type=kind, qkv_format=form, **options)
    inputs, keys = draw(LENGTHS), MEMORY if kind == "cross" else LENGTHS
    memories = draw(MEMORY)
    actual = randomised(module)(
        laid_out(inputs, form),
        encoder_output=laid_out(memories, form),
        attn_mask_type="padding",
        rotary_pos_emb=ANGLES,
        cu_seqlens_q=bounds(LENGTHS),
        cu_seqlens_kv=bounds(keys),
    )
    expected = [
        attention_formula(module, options, x, memory if kind == "cross" else None)[0]
        for x, memory in zip(inputs, memories, strict=True)
    ]
    leaves = [*inputs, *memories, *module.parameters()]
    assert_same_with_gradients(real_tokens(actual, form), torch.cat(expected), leaves)


def test_the_bias_and_the_normalised_input_are_returned():
    module = new_attention(input_layernorm=True, return_bias=True, return_layernorm_output=True)
    (x,) = draw([4])
    output, bias, normed = randomised(module)(x[:, None], rotary_pos_emb=(ANGLES, ANGLES))
    assert_close((output[:, 0] + bias, normed[:, 0]), attention_formula(module, {}, x, after=0))


LAYER_OPTIONS = [
    {"window_size": (1, 0), "softcap": 0.9, "qk_norm_type": "RMSNorm"},
    {"parallel_attention_mlp": True, "fuse_qkv_params": True},
    {"parallel_attention_mlp": True, "bias": False, "softmax_type": "off-by-one"},
    {"output_layernorm": True, "normalization": "RMSNorm", "bias": False},
    {"output_layernorm": True, "apply_residual_connection_post_layernorm": True},
    {"layer_type": "decoder", "apply_residual_connection_post_layernorm": True},
    {"layer_type": "decoder", "zero_centered_gamma": True, "fuse_qkv_params": True, "softcap": 2},
    {"layer_type": "decoder", "enc_dec_window_size": (1, 1)},
    {
        "layer_type": "decoder",
        "enc_dec_window_size": (1, 1),
        "enc_dec_bottom_right_diagonal": False,
    },
]


@pytest.mark.parametrize("options", LAYER_OPTIONS, ids=" ".join)
@pytest.mark.parametrize("form", ["sbhd", "thd"])
def test_transformer_layer(options, form):
    masks = {"self_attn_mask_type": "padding_causal", "enc_dec_attn_mask_type": "padding"}
    module = randomised(new_layer(attn_input_format=form, **masks, **options))
    inputs, memories = draw(LENGTHS), draw(MEMORY)
    slots = None, None
    call = {"attention_mask": padding_mask(LENGTHS, 5)}
    call["enc_dec_attn_mask"] = call["attention_mask"], padding_mask(MEMORY, 6)
    if form == "thd":  # Padding reaches past the table of angles, and past the last slot.
        slots = [8, 1, 6], [4, 8, 4]
        call = {"cu_seqlens_q": bounds(LENGTHS), "cu_seqlens_q_padded": bounds([8, 1, 4])}
        call |= {"cu_seqlens_kv": bounds(MEMORY), "cu_seqlens_kv_padded": bounds(slots[1])}
    actual = module(
        laid_out(inputs, form, slots[0]),
        encoder_output=laid_out(memories, form, slots[1]),
        rotary_pos_emb=ANGLES,
        checkpoint_core_attention=form == "thd",
        **call,
    )
    expected = torch.cat([*map(partial(layer_formula, module, options), inputs, memories)])
    leaves = [*inputs, *memories, *module.parameters()]
    assert_same_with_gradients(real_tokens(actual, form, slots[0]), expected, leaves)


def test_the_state_has_the_originals_keys_in_their_order():
    """An optimiser's state goes by that order."""
    module = new_layer(layer_type="decoder", qk_norm_type="RMSNorm", bias=False)
    fused = new_layer(fuse_qkv_params=True, output_layernorm=True, softmax_type="learnable")

    def described(module):
        parts = {}
        for key, value in module.state_dict().items():
            owner, _, name = key.rpartition(".")
            parts.setdefault(owner, []).append(f"{name}{list(value.shape)}".replace(" ", ""))
        assert all(names.pop() == "_extra_state[0]" for names in parts.values())
        return [" ".join([owner, *names]) for owner, names in parts.items()]

    norms = "layer_norm_weight[10] layer_norm_bias[10]"
    assert described(module) == [
        "self_attention.q_norm weight[6]",
        "self_attention.k_norm weight[6]",
        f"self_attention.layernorm_qkv {norms} query_weight[24,10] key_weight[12,10] "
        "value_weight[12,10]",
        "self_attention.core_attention",
        "self_attention.proj weight[10,24]",
        "inter_attention.q_norm weight[6]",
        "inter_attention.k_norm weight[6]",
        f"inter_attention.layernorm_query {norms} query_weight[24,10]",
        "inter_attention.key_value key_weight[12,10] value_weight[12,10]",
        "inter_attention.core_attention",
        "inter_attention.proj weight[10,24]",
        f"layernorm_mlp {norms} fc1_weight[14,10] fc2_weight[10,14]",
    ]
    assert described(fused) == [
        "self_attention.qkv weight[48,10] bias[48]",
        "self_attention.core_attention softmax_offset[4]",
        "self_attention.proj weight[10,24] bias[10]",
        f"layernorm_mlp {norms} fc1_weight[14,10] fc1_bias[14] fc2_weight[10,14] fc2_bias[10]",
        "layernorm weight[10] bias[10]",
    ]


def adding_one(**options):
    """A layer whose attention gives 0, and whose feed-forward block gives 1."""
    module = new_layer(output_layer_init_method=torch.nn.init.zeros_, **options)
    torch.nn.init.ones_(module.layernorm_mlp.fc2_bias)
    return module


def test_hidden_dropout_drops_values_and_drop_path_drops_slices():
    x = torch.zeros(200, 2, HIDDEN)
    for options, drops_slices in (
        ({"hidden_dropout": 0.2}, False),
        ({"drop_path_rate": 0.2}, True),
    ):
        module = adding_one(**options)
        y = module(x)
        assert y.unique().tolist() == [0, 1.25]
        assert 0.1 < (y == 0).float().mean() < 0.3
        assert bool((y == y[:, :1, :1]).all()) == drops_slices
        assert_close(module.eval()(x), x + 1)
    assert_close(adding_one(drop_path_rate=1.0)(x), x)


def test_fp8_reaches_the_projections_and_not_attention():
    module, x = new_attention(fuse_qkv_params=True, qkv_weight_interleaved=False), draw([7])[0]
    x = x.float()
    with te.autocast(recipe=Float8CurrentScaling()):
        actual = module(x[:, None])[:, 0]
        q, k, v = module.qkv(x).unflatten(1, (-1, DEPTH)).split([HEADS, GROUPS, GROUPS], 1)
        assert_close(actual, module.proj(attend(q, k, v, after=0)))
    exact = module(x[:, None])[:, 0]
    assert 0.005 < (actual - exact).norm() / exact.norm() < 0.2


def test_delayed_scales_are_saved_and_can_be_reset():
    module, x = new_layer(), torch.randn(4, 2, HIDDEN)
    fresh = copy.deepcopy(module)

    def step(layer):
        with te.autocast(recipe=DelayedScaling()):
            return layer(x)

    first = step(module)
    fresh.load_state_dict(module.state_dict())
    assert torch.equal(step(fresh), second := step(module))
    assert not torch.equal(first, second)
    module.reset_fp8_meta_tensors()
    assert torch.equal(step(module), first)


def test_torchs_autocast_sets_the_dtype():
    module, x = new_layer(qk_norm_type="L2Normalization"), torch.randn(4, 2, HIDDEN)
    with torch.autocast("cpu", torch.bfloat16):
        y = module(x, rotary_pos_emb=ANGLES.float())
    assert_close(y, module(x, rotary_pos_emb=ANGLES.float()).bfloat16(), rtol=0.02, atol=0.02)


def test_l2_normalization(dtype, compare):
    x = (300 * torch.randn(3, 2, 7)).to(dtype).requires_grad_()
    formula = lambda x: x / (x.square().sum(-1, keepdim=True) + 1e5).sqrt()  # noqa: E731
    assert compare(te.ops.L2Normalization(eps=1e5), formula, x).dtype == dtype


def test_a_layer_on_the_meta_device_becomes_real():
    module = new_layer(device="meta", softmax_type="learnable", qk_norm_type="RMSNorm")
    assert module.layernorm_mlp.fc1_weight.is_meta
    for part in module.modules():
        getattr(part, "reset_parameters", lambda: None)()
    assert module(torch.randn(3, 2, HIDDEN)).isfinite().all()


@pytest.mark.oracle("transformers")
def test_a_llama_layers_weights_give_its_results():
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding

    sizes = {"hidden_size": 32, "num_attention_heads": 4}
    config = LlamaConfig(intermediate_size=48, num_key_value_heads=2, **sizes)
    config._attn_implementation = "eager"
    llama = randomised(LlamaDecoderLayer(config, 0)).float()
    ours = te.TransformerLayer(
        ffn_hidden_size=48,
        num_gqa_groups=2,
        layernorm_epsilon=config.rms_norm_eps,
        bias=False,
        activation="swiglu",
        normalization="RMSNorm",
        attn_input_format="bshd",
        **sizes,
    ).eval()
    attention, mlp = llama.self_attn, llama.mlp
    weights = {
        "self_attention.layernorm_qkv.layer_norm_weight": llama.input_layernorm.weight,
        "self_attention.layernorm_qkv.query_weight": attention.q_proj.weight,
        "self_attention.layernorm_qkv.key_weight": attention.k_proj.weight,
        "self_attention.layernorm_qkv.value_weight": attention.v_proj.weight,
        "self_attention.proj.weight": attention.o_proj.weight,
        "layernorm_mlp.layer_norm_weight": llama.post_attention_layernorm.weight,
        "layernorm_mlp.fc1_weight": torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]),
        "layernorm_mlp.fc2_weight": mlp.down_proj.weight,
    }
    ours.load_state_dict(weights)
    x = torch.randn(2, 9, 32, requires_grad=True)
    tables = LlamaRotaryEmbedding(config)(x, torch.arange(9)[None])
    expected = llama(x, torch.full((1, 1, 9, 9), -torch.inf).triu(1), position_embeddings=tables)
    actual = ours(x, rotary_pos_emb=te.RotaryPositionEmbedding(8)(9))
    results = [(y, *torch.autograd.grad(y.sin().sum(), x)) for y in (actual, expected)]
    assert_close(*results, rtol=1e-4, atol=1e-4)


X = torch.zeros(3, 2, HIDDEN)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: new_layer(layer_type="both"), "layer_type"),
        (lambda: new_layer(parallel_attention_mlp=True, output_layernorm=True), "parallel_att"),
        (lambda: new_layer(fuse_wgrad_accumulation=True), "fuse_qkv_params"),
        (lambda: new_layer(drop_path_rate=2), "drop_path_rate"),
        (lambda: new_layer(hidden_dropout=-1), "hidden_dropout"),
        (lambda: new_layer(qk_norm_type="BatchNorm"), "qk_norm_type"),
        (lambda: new_layer(layer_number=0), "layer_number"),
        (lambda: new_layer(tp_size=2), "set_parallel_mode"),
        (lambda: new_layer()(X[0]), "hidden_states must have shape"),
        (lambda: new_layer(layer_type="decoder")(X), "encoder_output"),
        (
            lambda: new_layer(attn_input_format="thd", self_attn_mask_type="padding")(
                X.flatten(0, 1), cu_seqlens_q=bounds([1, 5]), rotary_pos_emb=ANGLES[:4]
            ),
            "rotary_pos_emb has 4 positions, but a sequence has 5",
        ),
        (
            lambda: new_layer(
                tp_size=2, set_parallel_mode=True, sequence_parallel=True, seq_length=4
            )(X),
            "this rank's 2 of seq_length's 4",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("form", "shape", "options"),
    [
        ("thd", (9,), {"cu_seqlens_q": torch.tensor([0, 4, 9])}),
        ("bshd", (2, 3), {"attention_mask": torch.tensor([[0, 0, 1], [1, 0, 0]]).bool()}),
    ],
)
def test_a_layer_compiles_to_one_graph(form, shape, options):
    layer = te.TransformerLayer(8, 12, 2, attn_input_format=form).eval()
    x, angles = torch.randn(*shape, 8), te.RotaryPositionEmbedding(4)(5)
    options = options | {"self_attn_mask_type": "padding_causal", "rotary_pos_emb": angles}
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, **options), layer(x, **options))
