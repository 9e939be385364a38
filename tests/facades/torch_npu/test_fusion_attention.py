"""`npu_fusion_attention`, against the vendor's formula in float64, one sequence at a time."""

from itertools import accumulate

import pytest
import torch
from torch.testing import assert_close

from compat.torch_npu import npu_fusion_attention, npu_fusion_attention_grad

HEADS, KEY_HEADS, DEPTH = 4, 2, 6
TRIANGLE = torch.ones(1, dtype=torch.bool).expand(2048, 2048)  # Only its shape is read.
CLOSE = {"atol": 2e-5, "rtol": 1e-4, "check_dtype": False}
# From [batch, tokens, heads, depth].
LAYOUTS = {
    "BSND": lambda x: x,
    "bnsd": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.flatten(2),
    "SBH": lambda x: x.flatten(2).transpose(0, 1),
}


def inputs(queries, keys, *batch):
    shapes = (queries, HEADS, DEPTH), (keys, KEY_HEADS, DEPTH), (keys, KEY_HEADS, DEPTH - 2)
    return [torch.randn(*batch, *shape, requires_grad=True) for shape in shapes]


def formula(q, k, v, hidden=None, pse=0, scale=1.0, sink=None):
    """The result as `[..., queries, heads, depth]`, and the log-sum-exp."""
    k, v = (x.double().repeat_interleave(HEADS // KEY_HEADS, -2) for x in (k, v))
    scores = (torch.einsum("...qhd,...khd->...hqk", q.double(), k) + pse) * scale
    if hidden is not None:
        scores = scores.masked_fill(hidden, -1e300)
    if sink is not None:
        scores = torch.cat([scores, sink.view(-1, 1, 1).expand_as(scores[..., :1])], -1)
    weights = scores.softmax(-1)[..., : k.shape[-3]]
    return torch.einsum("...hqk,...khd->...qhd", weights, v), scores.logsumexp(-1)


def check(actual, expected, leaves):
    assert_close(actual, expected, **CLOSE)
    grad = torch.randn_like(actual)
    gradients = [torch.autograd.grad(x, leaves, grad.to(x.dtype)) for x in (actual, expected)]
    assert_close(*gradients, **CLOSE)


def outside(queries, keys, first, last):
    """Hides all but the keys from `first` to `last` after each query's own number."""
    ahead = torch.arange(keys) - torch.arange(queries)[:, None]
    return (ahead < first) | (ahead > last)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layouts_and_the_results(layout, backend):
    """The scale is 1 by default, and without a mask the mode means nothing."""
    leaves, arrange = inputs(5, 7, 3), LAYOUTS[layout]
    out, largest, total, unused, *numbers = npu_fusion_attention(
        *map(arrange, leaves), HEADS, layout, sparse_mode=3
    )
    expected, lse = formula(*leaves)
    assert out.is_contiguous()
    assert (unused.shape, numbers) == ((0,), [0, 0, 3 * HEADS * 5 * 7])
    assert_close(largest + total.log(), lse[..., None].expand(3, HEADS, 5, 8), **CLOSE)
    check(out, arrange(expected), leaves)


@pytest.mark.parametrize("pse_shape", [(2, HEADS, 5, 7), (2, HEADS, 1, 7), (1, HEADS, 5, 7)])
def test_the_scale_multiplies_the_pse_too(pse_shape, backend):
    leaves, pse, sink = inputs(5, 7, 2), torch.randn(pse_shape), torch.randn(HEADS)
    options = {"pse": pse.requires_grad_(), "scale": 0.3, "sink": sink.requires_grad_()}
    out = npu_fusion_attention(*leaves, HEADS, "BSND", **options)[0]
    check(out, formula(*leaves, **options)[0], [*leaves, pse, sink])


@pytest.mark.parametrize(
    ("mode", "shape"), [(0, (5, 7)), (1, (1, 1, 5, 7)), (5, (2, 1, 5, 7)), (0, (2, HEADS, 5, 7))]
)
@pytest.mark.parametrize("inner_precise", [0, 2])
def test_a_mask_hides_where_it_is_true(mode, shape, inner_precise, backend):
    """A query that sees nothing gives the values' mean, or zeros if it is asked to."""
    leaves, hidden = inputs(5, 7, 2), torch.rand(shape) < 0.4
    hidden[..., 0], hidden[..., 3, :] = False, True
    options = {"atten_mask": hidden.byte(), "sparse_mode": mode, "inner_precise": inner_precise}
    expected = formula(*leaves, hidden)[0]
    if inner_precise == 2:
        expected = expected.index_fill(1, torch.tensor(3), 0)
    check(npu_fusion_attention(*leaves, HEADS, "BSND", **options)[0], expected, leaves)


@pytest.mark.parametrize(
    ("queries", "mode", "before", "after", "seen"),
    [
        (5, 2, 1, 1, (-9, 0)),
        (5, 3, 1, 1, (-9, 2)),
        (9, 3, 1, 1, (-9, -2)),
        (5, 4, 1, 2, (1, 4)),
        (5, 4, 2**31 - 1, 0, (-9, 2)),
        (5, 4, 3, -1, (-1, 1)),
        (5, 4, -1, 2, (3, 4)),
    ],
)
def test_the_compressed_modes(queries, mode, before, after, seen, backend):
    leaves, hidden = inputs(queries, 7, 2), outside(queries, 7, *seen)
    options = {"sparse_mode": mode, "pre_tockens": before, "next_tockens": after}
    out = npu_fusion_attention(*leaves, HEADS, "BSND", atten_mask=TRIANGLE, **options)[0]
    check(out, formula(*leaves, hidden)[0] * ~hidden.all(1)[:, None, None], leaves)


def test_a_prefix_is_seen_by_every_query(backend):
    leaves, mask = inputs(5, 7, 2), TRIANGLE[:1].expand(3072, 2048)
    out = npu_fusion_attention(
        *leaves, HEADS, "BSND", None, None, mask, prefix=[2, 6], sparse_mode=6
    )
    hidden = outside(5, 7, -9, 2) & (torch.arange(7) >= torch.tensor([2, 6]).view(2, 1, 1, 1))
    check(out[0], formula(*leaves, hidden)[0], leaves)


def packed(queries, keys, left_out=0):
    ends = [[*accumulate(lengths), *[0] * left_out] for lengths in (queries, keys)]
    return {"input_layout": "TND", "actual_seq_qlen": ends[0], "actual_seq_kvlen": tuple(ends[1])}


def each_sequence(leaves, queries, keys):
    parts = [x[: sum(n)].split(n) for x, n in zip(leaves, (queries, keys, keys), strict=True)]
    return zip(*parts, strict=True)


@pytest.mark.parametrize(
    ("mode", "lasts"),
    [
        (0, [0, 0, 0]),
        (2, [0, 0, 0]),
        (3, [3, 1, 2]),
        (4, [2, 0, 1]),
        (7, [3, 1, 1]),
        (8, [2, 0, 0]),
    ],
)
@pytest.mark.parametrize("left_out", [0, 2])
def test_packed_sequences(mode, lasts, left_out, backend):
    queries, keys = [2, 0, 4], [5, 1, 6]
    leaves = inputs(6 + left_out, 12 + left_out)
    mask = TRIANGLE if mode else outside(4, 6, -9, 0)
    options = {"atten_mask": mask, "sparse_mode": mode, "pre_tockens": 9, "next_tockens": -1}
    options |= packed(queries, keys, left_out)
    out, largest = npu_fusion_attention(*leaves, HEADS, **options)[:2]
    by_tokens = npu_fusion_attention(*leaves, HEADS, **options, softmax_layout="TND")[1]
    results = [
        formula(q, k, v, outside(len(q), len(k), -9, last))
        for (q, k, v), last in zip(each_sequence(leaves, queries, keys), lasts, strict=True)
    ]
    outs, sums = zip(*results, strict=True)
    assert_close(largest[:6, :, 0].flatten(), torch.cat([x.flatten() for x in sums]), **CLOSE)
    assert_close(by_tokens[:6, :, 7], torch.cat(sums, 1).T, **CLOSE)
    check(out, torch.cat([*outs, torch.zeros(left_out, HEADS, DEPTH - 2)]), leaves)


@pytest.mark.parametrize("layout", ["BSND", "TND"])
def test_alibis_last_rows_stand_for_all(layout, backend):
    leaves, places = inputs(1030, 1030), torch.arange(1030)
    alibi = torch.rand(HEADS, 1, 1) * (places - places[:, None])
    options = {"pse": alibi[None, :, -1024:], "atten_mask": TRIANGLE, "sparse_mode": 2}
    if layout == "TND":
        out = npu_fusion_attention(*leaves, HEADS, **options, **packed([1030], [1030]))[0]
    else:
        out = npu_fusion_attention(*[x[None] for x in leaves], HEADS, layout, **options)[0][0]
    assert_close(out, formula(*leaves, outside(1030, 1030, -1030, 0), alibi)[0], **CLOSE)


def test_keep_prob_is_the_share_that_stays(backend):
    q, values = torch.zeros(1, 64, 1, 64), torch.eye(64).view(1, 64, 1, 64)
    weights = npu_fusion_attention(q, q, values, 1, "BSND", keep_prob=0.8)[0]
    assert_close(weights.unique(), torch.tensor([0, 1 / 64 / 0.8]))
    assert 0.75 < (weights > 0).float().mean() < 0.85


def test_autocast_leaves_its_dtype(backend):
    with torch.autocast("cpu", torch.bfloat16):
        assert npu_fusion_attention(*inputs(2, 3, 1), HEADS, "BSND")[0].dtype == torch.float32


@pytest.mark.parametrize("softmax_layout", ["", "TND"])
def test_the_explicit_gradients_of_packed_sequences(softmax_layout, backend):
    leaves, sink = inputs(6, 9), torch.randn(HEADS, requires_grad=True)
    options = {"atten_mask": TRIANGLE, "sparse_mode": 3, "softmax_layout": softmax_layout}
    options |= packed([2, 4], [5, 4]) | {"sink": sink}
    out, largest, total = npu_fusion_attention(*leaves, HEADS, scale=0.4, **options)[:3]
    saved = {"attention_in": out, "softmax_max": largest, "softmax_sum": total}
    dy = torch.randn_like(out)
    with torch.no_grad():
        *grads, of_pse, of_sink = npu_fusion_attention_grad(
            *leaves, dy, HEADS, scale_value=0.4, **saved, **options
        )
    assert of_pse.shape == (0,)
    assert_close((*grads, of_sink), torch.autograd.grad(out, [*leaves, sink], dy), **CLOSE)


def test_the_gradients_of_a_ring_add_up(backend):
    """Each step has some of the keys, and the statistics of all as a true maximum and sum."""
    q, k, v = leaves = inputs(5, 8, 2)
    out, lse = formula(*leaves)
    dy, arrange = torch.randn(out.shape), LAYOUTS["SBH"]
    total = 1 + torch.rand(*lse.shape, 1).expand(*lse.shape, 8)
    saved = {"softmax_max": lse.float()[..., None] - total.log(), "softmax_sum": total}
    saved |= {"attention_in": arrange(out.float())}
    first, second = (
        npu_fusion_attention_grad(*map(arrange, (q, *step, dy)), HEADS, "SBH", **saved)
        for step in zip(k.split(5, 1), v.split(5, 1), strict=True)
    )
    found = [first[0] + second[0], *[torch.cat([first[n], second[n]]) for n in (1, 2)]]
    expected = torch.autograd.grad(out, leaves, dy.double())
    assert_close(found, list(map(arrange, expected)), **CLOSE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_layout": "NSD"}, "input_layout must be one of"),
        ({"head_num": 2}, "not 2 heads"),
        ({"keep_prob": 0}, "keep_prob must be over 0"),
        ({"sparse_mode": 9}, "sparse_mode must be one of"),
        ({"atten_mask": torch.zeros(5, 7)}, "atten_mask must have dtype bool or uint8"),
        ({"atten_mask": TRIANGLE[:5, :7], "sparse_mode": 2}, r"must have shape \[2048, 2048\]"),
        ({"atten_mask": TRIANGLE[None, :5, :7]}, "atten_mask must have 2 or 4 axes"),
        ({"atten_mask": TRIANGLE, "sparse_mode": 7}, "needs the layout TND"),
        ({"actual_seq_qlen": [5], "actual_seq_kvlen": [7]}, "the layout TND, and no other"),
        ({"dropout_mask": TRIANGLE}, "compat's npu_fusion_attention takes no dropout_mask"),
    ],
)
def test_a_bad_call_is_named(options, message):
    options = {"head_num": HEADS, "input_layout": "BSND"} | options
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        npu_fusion_attention(*inputs(5, 7, 1), **options)


@pytest.mark.parametrize("ends", [[3, 2], [2, 6]])
def test_ends_that_fall_or_pass_the_tokens_are_refused(ends):
    lists = {"actual_seq_qlen": ends, "actual_seq_kvlen": [3, 7]}
    with pytest.raises(ValueError, match="actual_seq_qlen must hold running totals up to 5"):
        npu_fusion_attention(*inputs(5, 7), HEADS, "TND", **lists)
