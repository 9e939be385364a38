"""Generating a few tokens at a time with `InferenceParams` gives what one whole pass gives."""

import pickle
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat._ops.attention import dot_product
from compat.transformer_engine.pytorch.attention.inference import NonPagedKVCacheManager

from .attention_formula import attend, laid_out, randomised

# Sequences end, begin, change places, wait, and go on by several tokens. "c" fills the cache.
STEPS = [
    {"a": 3, "b": 1, "c": 5},
    {"a": 1, "b": 1, "c": 1},
    {"c": 1, "d": 4, "a": 2},
    {"d": 0, "c": 1},
    {"e": 2, "d": 3},
]
PAGED = {"is_paged": True, "page_size": 2, "total_num_pages": 9}
new_cache = partial(te.InferenceParams, 3, 8, 2, 4, torch.float64)
new_layer = partial(te.TransformerLayer, 8, 12, 4, 2, kv_channels=4)


def generate(model, cache, form, tokens, spare_rows=False):
    """Each sequence's outputs, step by step. Padding is NaN."""
    outputs = {name: [] for name in tokens}
    for step in STEPS:
        cache.pre_step(step)
        done = {name: sum(map(len, outputs[name])) for name in step}
        news = [tokens[name][done[name] :][:count] for name, count in step.items()]
        if spare_rows:
            news += [news[0][:0]] * (3 - len(news))
        y = model(laid_out(news, form, filler=torch.nan), inference_params=cache)
        rows = y.split([*map(len, news)]) if form == "thd" else y.unbind(form.index("b"))
        for (name, count), row in zip(step.items(), rows, strict=False):
            outputs[name].append(row[:count])
    return {name: torch.cat(parts) for name, parts in outputs.items()}


def draw(*shape):
    lengths = {name: sum(step.get(name, 0) for step in STEPS) for name in "abcde"}
    return {name: torch.randn(n, *shape, dtype=torch.float64) for name, n in lengths.items()}


@pytest.mark.parametrize("form", ["sbhd", "bshd", "thd"])
@pytest.mark.parametrize("storage", [{}, PAGED], ids=["rows", "pages"])
def test_two_layers(form, storage):
    def layers(form):
        torch.manual_seed(0)
        built = [new_layer(layer_number=n, attn_input_format=form).eval() for n in (1, 2)]
        return list(map(randomised, built))

    def model(layers, x, **call):
        for layer in layers:
            x = layer(x, rotary_pos_emb=te.RotaryPositionEmbedding(4)(8), **call)
        return x

    tokens, whole, cache = draw(8), layers("sbhd"), new_cache(**storage)
    expected = {name: model(whole, x[:, None])[:, 0] for name, x in tokens.items()}
    cached = partial(model, layers(form), self_attn_mask_type="padding_causal")
    with torch.inference_mode():
        assert_close(generate(cached, cache, form, tokens), expected)
    cache.reset()
    assert_close(generate(cached, cache, form, tokens, spare_rows=True), expected)


@pytest.mark.parametrize("form", ["bshd", "thd"])
@pytest.mark.parametrize("storage", [{}, PAGED], ids=["rows", "pages"])
def test_a_window_alibi_and_narrower_values(form, storage):
    module = te.DotProductAttention(2, (4, 3), None, 0, form, "padding_causal", (2, 0))
    slopes, tokens = torch.tensor([0.5, 0.1], dtype=torch.float64), draw(2, 11)

    def model(x, **call):
        alibi = {"core_attention_bias_type": "alibi", "alibi_slopes": slopes}
        return module(*x.split([4, 4, 3], -1), **alibi, **call)

    formula = partial(attend, before=2, after=0, slopes=slopes)
    expected = {name: formula(*x.split([4, 4, 3], -1)) for name, x in tokens.items()}
    assert_close(generate(model, new_cache(head_dim_v=3, **storage), form, tokens), expected)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_bias_may_span_the_whole_cache(is_compiled):
    module, cache = te.DotProductAttention(2, 4, attn_mask_type="padding_causal"), new_cache()
    (q, k, v), bias = torch.randn(3, 5, 1, 2, 4).double(), torch.randn(1, 2, 5, 8).double()
    module = torch.compile(module, backend="eager") if is_compiled else module
    cache.pre_step({0: 5})
    biased = {"core_attention_bias_type": "post_scale_bias", "core_attention_bias": bias}
    actual = module(q, k, v, inference_params=cache, **biased)[:, 0]
    assert_close(actual, attend(q[:, 0], k[:, 0], v[:, 0], after=0, post_bias=bias[0, ..., :5]))


@pytest.mark.parametrize("storage", [{}, PAGED], ids=["rows", "pages"])
def test_a_loop_that_announces_each_token_after_the_last_may_fill_the_cache(storage):
    """NVIDIA's tutorial for Gemma has such a loop, and decodes with no causal mask."""
    layer, cache = randomised(new_layer(attn_input_format="bshd").eval()), new_cache(**storage)
    layer = partial(layer, rotary_pos_emb=te.RotaryPositionEmbedding(4)(8))
    cached = partial(layer, inference_params=cache)
    x, rows, places = torch.randn(2, 8, 8).double(), torch.arange(2), torch.tensor([6, 3])
    expected = layer(x)
    cache.pre_step({0: 6, 1: 3})
    cached(x[:, :6], self_attn_mask_type="padding_causal")
    cache.pre_step({0: 1, 1: 1})
    for step in range(2):
        y = cached(x[rows, places + step, None], self_attn_mask_type="padding")
        assert_close(y[:, 0], expected[rows, places + step])
        cache.pre_step({0: 1, 1: 1})
    with pytest.raises(ValueError, match="sequence 0 would reach 9 tokens"):
        cached(x[:, :1], self_attn_mask_type="padding")
    with pytest.raises(ValueError, match="sequence 0 would reach 10 tokens"):
        cache.pre_step({0: 1})


@pytest.mark.parametrize("form", ["bshd", "thd"])
def test_decoding_reads_an_unpaged_cache_where_it_lies(form, monkeypatch):
    """A GPU's kernel takes keys end to end, and skips their padding if no query is padded."""
    calls, attention = [], dot_product.attention

    def noting(q, k, v, **options):
        calls.append((k.flatten(0, -3).data_ptr(), options["seqused_q"]))
        return attention(q, k, v, **options)

    monkeypatch.setattr(dot_product, "attention", noting)
    module, cache = te.DotProductAttention(2, 4, None, 0, form, "padding_causal"), new_cache()
    for step in {0: 3, 1: 2}, {0: 1, 1: 1}:
        x = laid_out([torch.randn(n, 2, 4).double() for n in step.values()], form, filler=0)
        cache.pre_step(step)
        module(x, x, x, inference_params=cache)
    assert calls[-1] == (cache.cache_manager.cache[1][0].data_ptr(), None)


@pytest.mark.parametrize("storage", [{}, PAGED], ids=["rows", "pages"])
def test_a_pickled_cache_goes_on_by_itself(storage):
    module = te.DotProductAttention(2, 4, attn_mask_type="padding_causal")
    x, cache = torch.randn(4, 1, 2, 4).double(), new_cache(**storage)
    cache.pre_step({"a": 3})
    module(*[x[:3]] * 3, inference_params=cache)
    restored = pickle.loads(pickle.dumps(cache))
    cache.reset()
    restored.pre_step({"a": 1})
    assert_close(
        module(*[x[3:]] * 3, inference_params=restored),
        module(x, x, x, attn_mask_type="causal")[3:],
    )


def test_a_decoders_cross_attention_leaves_the_cache_alone():
    module = randomised(new_layer(layer_type="decoder").eval())
    tokens, memory = draw(8), torch.randn(6, 1, 8, dtype=torch.float64)

    def model(x, **call):
        return module(x, encoder_output=memory.expand(-1, x.shape[1], -1), **call)

    cached = partial(model, self_attn_mask_type="padding_causal")
    expected = {name: model(x[:, None])[:, 0] for name, x in tokens.items()}
    assert_close(generate(cached, new_cache(), "sbhd", tokens), expected)
    with pytest.raises(NotImplementedError, match="decoder"):
        generate(partial(cached, enc_dec_attn_mask_type="causal"), new_cache(), "sbhd", tokens)


def test_the_tables_and_pages_of_a_step():
    cache = new_cache(**PAGED)
    keys = torch.arange(5.0).double()[:, None, None].expand(-1, 2, 4)
    cache.pre_step({7: 3, 4: 2})
    cache.step(1, keys, -keys, "thd")
    cache.pre_step({4: 1})
    *_, new, whole, longest, form = cache.step(1, keys[:1], -keys[:1], "thd")
    assert (new.tolist(), whole.tolist()) == ([0, 1, 1, 1], [0, 3, 3, 3])
    assert (longest, form, cache.get_seqlens_pre_step().tolist()) == (8, "thd_2bshd", [2, 0, 0])
    stored_keys, stored_values = cache.convert_paged_to_nonpaged(1)
    assert stored_keys.shape == (1, 8, 2, 4)
    assert stored_keys[0, :3, 0, 0].tolist() == (-stored_values[0, :3, 0, 0]).tolist() == [3, 4, 0]
    manager = cache.cache_manager
    assert (manager.get_sequence_lengths(), manager.get_page_count(7)) == ([3], 0)
    assert manager.page_table[0, :2].tolist() == manager.get_page_list(4)


def test_a_custom_manager_stores_the_cache():
    class Doubling(NonPagedKVCacheManager):
        def step(self, layer_number, new_k, new_v, *others):
            return super().step(layer_number, new_k, 2 * new_v, *others)

    cache, x = new_cache(custom_cache_manager=Doubling), torch.randn(1, 1, 2, 4).double()
    cache.pre_step({0: 1})
    module = te.DotProductAttention(2, 4, attn_mask_type="padding")
    assert_close(module(x, x, x, inference_params=cache), 2 * x.flatten(2))


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (dict.fromkeys("abcd", 1), ValueError, "max_batch_size is 3"),
        ({"a": 6}, ValueError, "would reach 9 tokens"),
        ({"a": -1}, ValueError, r"step_dict\['a'\]"),
        ({"a": 5, "b": 8, "c": 3}, RuntimeError, "needs 10 pages"),
    ],
)
def test_a_step_that_does_not_fit_changes_nothing(step, error, message):
    cache = new_cache(**PAGED)
    cache.pre_step({"a": 3})
    with pytest.raises(error, match=message):
        cache.pre_step(step)
    assert cache.cache_manager.sequences == cache.sequences == {"a": 3}


def test_bad_use():
    first, second = (te.DotProductAttention(2, 4, attn_mask_type="padding") for _ in range(2))
    x, cache = torch.zeros(2, 1, 2, 4, dtype=torch.float64), new_cache()

    def refused(error, message, module=first, x=x, **call):
        with pytest.raises(error, match=message):
            module(x, x, x, inference_params=cache, **call)

    refused(RuntimeError, "pre_step")
    cache.pre_step({0: 2})
    refused(ValueError, "with padding", attn_mask_type="causal")
    refused(TypeError, "cache's torch.float64", x=x.float())
    refused(ValueError, "step_dict gives sequence 0 a length of 2", x=x[:1])
    refused(ValueError, "step_dict adds up to 2", x=x[0], qkv_format="thd")
    refused(ValueError, "max_batch_size's 3", x=x.expand(-1, 4, -1, -1))
    refused(ValueError, "two layers have layer_number 1", second)
    with pytest.raises(TypeError, match="num_heads_kv"):
        te.InferenceParams(3, 8)
    with pytest.raises(TypeError, match="page_size"):
        new_cache(is_paged=True)
