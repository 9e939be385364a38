"""spconv 2's tables of pairs, under a key and from `ops`, and the functions that consume them."""

import copy
import inspect
import itertools
import pickle

import pytest
import torch
from torch.testing import assert_close

import compat.spconv.pytorch as spconv
from compat.cumm.tensorview.gemm import Activation
from compat.spconv.pytorch import ConvAlgo, core, functional, ops

# Each has the kernel, stride, padding, dilation, output padding, `subm` and `transpose`.
WINDOWS = {
    "submanifold": ([3, 1, 5], [1] * 3, [0] * 3, [2, 1, 1], [0] * 3, True, False),
    "strided": ([3, 2, 3], [2, 2, 1], [1, 0, 1], [1, 1, 2], [0] * 3, False, False),
    "transposed": ([3, 2, 2], [2, 2, 1], [1, 0, 0], [1] * 3, [1, 0, 0], False, True),
}
each_window = pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)


def native(x, window, library=ops):
    where = x.indices, x.batch_size, x.spatial_shape
    return library.get_indice_pairs(*where, library.ConvAlgo.Native, *window)


def masked(x, window, algo=ConvAlgo.MaskImplicitGemm, **options):
    where = x.indices, x.batch_size, x.spatial_shape
    return ops.get_indice_pairs_implicit_gemm(*where, algo, *window, **options)


def layer_for(window, **options):
    size, stride, padding, dilation, extra, subm, transposed = window
    sizes = 3, 3, 4, size, stride, padding, dilation, 1, False, subm, extra, transposed
    return spconv.conv.SparseConvolution(*sizes, **options)


def pairs_by_site(sites, pairs):
    """Each tap's pairs of an input row and an output site, which do not depend on the order."""
    return [
        sorted((row, sites[out].tolist()) for row, out in tap.t().tolist() if row >= 0)
        for tap in pairs.transpose(0, 1)
    ]


def with_gradients(output, *leaves):
    return output, *torch.autograd.grad(output.square().sum(), leaves)


@pytest.mark.oracle
@each_window
@pytest.mark.parametrize("repeats", [False, True])
def test_native_tables_are_spconvs(real, cloud, window, repeats):
    x = cloud(150)
    x.indices[:, 0] *= not repeats
    sites, pairs, counts = native(x, window)
    their_sites, their_pairs, their_counts = native(x, window, real.ops)
    assert_close(counts, their_counts)
    assert (pairs.shape, pairs.dtype) == (their_pairs.shape, their_pairs.dtype)
    assert pairs_by_site(sites, pairs) == pairs_by_site(their_sites, their_pairs)


@pytest.mark.oracle
@each_window
def test_native_functions_are_spconvs(real, cloud, window):
    x, subm = cloud(150), window[5]
    sites, *tables = native(x, window)
    weight = torch.randn(4, *window[0], 3, requires_grad=True)
    results = []
    for library in (spconv, real):
        forward, algo = library.functional, library.ConvAlgo.Native
        convolve = forward.indice_subm_conv if subm else forward.indice_conv
        y = convolve(x.features, weight, *tables, len(sites), algo)
        pooled = forward.indice_maxpool(x.features, *tables, len(sites))
        features, given = x.features.detach(), pooled.detach()
        found = [
            with_gradients(y, x.features, weight),
            with_gradients(pooled, x.features),
            library.ops.indice_conv_backward(
                features, weight.detach(), y.detach(), *tables, False, subm
            ),
            library.ops.indice_maxpool_backward(features, given, given, *tables),
        ]
        if not subm:
            back = forward.indice_inverse_conv(pooled, weight, *tables, 150, algo)
            found.append(back)
        results.append(found)
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.oracle
def test_the_functions_have_spconvs_parameters(real):
    import spconv.pytorch.hash as real_hash

    both = [(getattr(ops, name), getattr(real.ops, name)) for name in ops.__all__[1:]]
    both += [(core.IndiceData, real.core.IndiceData), (spconv.hash.HashTable, real_hash.HashTable)]
    both.append((core.ImplicitGemmIndiceData, real.core.ImplicitGemmIndiceData))
    for ours, theirs in both:
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]


@each_window
def test_a_key_makes_its_tables_when_they_are_read(backend, cloud, window):
    x = cloud()
    y = layer_for(window, indice_key="a")(x)
    stored = y.indice_dict["a"]
    assert not any(name.startswith("spconv") for name, _ in stored._geometry._tables)
    assert_close((y.indices, stored.indice_pairs, stored.indice_pair_num), native(x, window))
    names = "pair_fwd pair_bwd pair_mask_fwd_splits pair_mask_bwd_splits mask_argsort_fwd_splits"
    tables = [getattr(stored, name) for name in f"{names} mask_argsort_bwd_splits masks".split()]
    assert_close(tables, masked(x, window)[2:])
    assert stored.indice_pairs is stored.indice_pairs
    assert_close(pickle.loads(pickle.dumps(stored)).indice_pairs, stored.indice_pairs)
    with pytest.raises(AttributeError):
        stored.indice_pairs = stored.indice_pairs[:, :, :3]


@pytest.mark.parametrize("algo", ConvAlgo)
def test_a_key_has_the_class_that_its_algorithm_gives(cloud, algo):
    stored = spconv.SparseConv3d(3, 3, 3, indice_key="a", algo=algo)(cloud()).indice_dict["a"]
    assert isinstance(stored, core.IndiceData)
    assert isinstance(stored, core.ImplicitGemmIndiceData) == (algo != ConvAlgo.Native)
    assert (stored.algo, stored.voxel_num, stored.in_voxel_num) == (algo, None, None)
    assert len(stored.masks) == 1 + (algo == ConvAlgo.MaskSplitImplicitGemm)


def test_masked_tables_by_hand(tensor):
    x = tensor([[0]] * 3, [[0, 3], [0, 0], [0, 1]], [4])
    halving = [3], [2], [1], [1], [0]
    sites, counts, forward, backward, masks, back_masks, order, back_order, parts = masked(
        x, halving
    )
    assert (sites.tolist(), counts.tolist()) == ([[0, 0], [0, 1]], [1, 1, 2])
    assert forward.tolist() == [[-1, 2], [1, -1], [2, 0]]
    assert backward.tolist() == [[-1, -1, 1], [-1, 0, -1], [1, -1, 0]]
    assert (masks[0].tolist(), order[0].tolist()) == ([[0b101], [0b110]], [1, 0])
    assert (back_masks[0].tolist(), back_order[0].tolist()) == ([[2], [4], [5]], [1, 0, 2])
    assert parts[0].tolist() == [2**32 - 1]

    split = masked(x, (*halving, True), ConvAlgo.MaskSplitImplicitGemm)
    assert [each.tolist() for each in split[4]] == [[[2], [2], [3]], [[0], [0], [4]]]
    assert [each.tolist() for each in split[6]] == [[0, 1, 2], [0, 2, 1]]
    assert ([each.tolist() for each in split[8]], split[5], split[7]) == ([[3], [4]], [], [])

    bounded = masked(x, halving, num_out_act_bound=1)
    assert bounded[2].tolist() == [[-1], [1], [2]]
    assert bounded[3].tolist() == [[-1, -1, -1], [-1, 0, -1], [-1, -1, 0]]
    plain = masked(x, halving, is_train=False, do_sort=False)
    assert (plain[3].numel(), plain[5], plain[6][0].tolist()) == (0, [], [0, 1])


def test_masks_of_several_words_sort_as_unsigned(cloud):
    window = [5, 3, 3], *WINDOWS["submanifold"][1:]
    _, _, forward, _, (masks,), _, (order,), _, _ = masked(cloud(400), window)
    words = [[word % 2**32 for word in row] for row in masks.tolist()]
    assert words == sorted(words)
    assert masks.min() < 0
    for (low, high), row in zip(words, order.tolist(), strict=True):
        assert low + (high << 32) == sum(1 << tap for tap in range(45) if forward[tap, row] >= 0)


@each_window
@pytest.mark.parametrize("rows", [0, 90])
def test_implicit_gemm_is_the_layer(cloud, window, rows):
    x, layer = cloud(rows, dtype=torch.float64), layer_for(window).double()
    sites, _, *tables, masks = masked(x, window)
    y = functional.implicit_gemm(
        x.features, layer.weight, *tables, len(sites), masks, True, window[5]
    )
    expected = with_gradients(layer(x).features, x.features, layer.weight)
    assert_close(with_gradients(y, x.features, layer.weight), expected)
    arguments = x.features, layer.weight, 2 * y, *tables, None, masks, -1, window[5]
    assert_close(ops.implicit_gemm_backward(*arguments), expected[1:])


@pytest.mark.parametrize("rows", [0, 90])
def test_implicit_pools_are_the_layers(cloud, rows):
    x, window = cloud(rows), WINDOWS["strided"]
    sites, _, forward, backward, *_ = masked(x, window)
    given = x.features, forward, backward, len(sites)

    expected = with_gradients(spconv.SparseMaxPool3d(*window[:4])(x).features, x.features)
    y = functional.indice_maxpool_implicit_gemm(*given)
    assert_close(with_gradients(y, x.features), expected)
    assert_close(
        ops.indice_maxpool_implicit_gemm_backward(x.features, y, 2 * y, backward), expected[1]
    )

    expected = with_gradients(spconv.SparseAvgPool3d(*window[:4])(x).features, x.features)
    y = functional.indice_avgpool_implicit_gemm(*given, True)
    assert_close(with_gradients(y, x.features), expected)
    _, counts = ops.indice_avgpool_implicit_gemm(x.features, forward, len(sites), True)
    assert_close(ops.indice_avgpool_implicit_gemm_backward(2 * y, backward, counts), expected[1])


def test_a_layer_runs_over_a_record_of_ones_own(tensor, weighted):
    x = tensor([[1], [10]], [[0, 0], [0, 1]], [2])
    layer = weighted(spconv.SubMConv1d(1, 1, 3, bias=False, indice_key="a"), [1, 2, 3])
    _, pairs, counts = native(x, ([3], [1], [1], [1], [0], True))
    rest = [2], [2], True, ConvAlgo.Native, [3], [1], [1], [1]
    for kept, expected in ((counts, [[32], [21]]), (counts * 0, [[2], [20]])):
        x.indice_dict["a"] = core.IndiceData(x.indices, x.indices, pairs, kept, *rest)
        assert layer(x).features.tolist() == expected
    x.indices = x.indices.flip(0)
    assert layer(x).features.tolist() == [[12], [23]]


@pytest.mark.parametrize("kind", ["submanifold", "strided"])
def test_a_layer_runs_over_a_record_of_implicit_gemm(cloud, kind):
    window = WINDOWS[kind]
    y = layer_for(window, indice_key="a")(cloud())
    options = {"subm": True, "dilation": window[3]} if window[5] else {"inverse": True}
    layer = spconv.conv.SparseConvolution(3, 4, 2, window[0], indice_key="a", **options)
    names = inspect.signature(core.ImplicitGemmIndiceData).parameters
    given = copy.copy(y)
    parts = [getattr(y.indice_dict["a"], name) for name in names]
    given.indice_dict = {"a": core.ImplicitGemmIndiceData(*parts)}
    assert_close(layer(given).dense(), layer(y).dense())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("None_", [-2, 3]), ("ReLU", [0, 3]), ("LeakyReLU", [-0.5, 3]), ("Sigmoid", [0.1192, 0.9526])],
)
def test_a_fused_activation_comes_last(tensor, weighted, name, expected):
    x = tensor([[-2], [3]], [[0, 0], [0, 2]], [3])
    options = {"act_type": getattr(Activation, name), "act_alpha": 0.25}
    layer = weighted(spconv.conv.SparseConvolution(1, 1, 1, 3, subm=True, bias=False, **options), 1)
    tables = native(x, ([3], [1], [1], [1], [0], True))[1:]
    for y in (
        pickle.loads(pickle.dumps(layer))(x).features,
        layer(x + x, add_input=x.minus()).features,
        ops.indice_conv(x.features, layer.weight, *tables, 2, subm=True, **options),
    ):
        assert y.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_rows_by_sample():
    rows, counts = ops.global_pool_rearrange(torch.tensor([[2, 0], [0, 5], [2, 1]]), 3)
    assert (rows.tolist(), counts.tolist()) == ([[1, -1, -1], [-1, -1, -1], [0, 2, -1]], [1, 0, 2])


def test_bad_tables_are_named(cloud):
    x, window, weight = cloud(), WINDOWS["strided"], torch.ones(4, 3, 2, 3, 3)
    sites, pairs, counts = native(x, window)
    for given, message in (
        (
            (weight, pairs.transpose(0, 1), counts, len(sites)),
            r"indice_pairs must have shape \[2, ",
        ),
        ((weight, pairs, counts[1:], len(sites)), "indice_pair_num must have shape"),
        ((weight, pairs, counts + 60, len(sites)), "indice_pair_num must be from 0 to 60"),
        ((weight, pairs, counts + 1, len(sites)), "indice_pairs holds -1"),
        ((weight, pairs, counts, 2), "indice_pairs holds"),
        ((weight[:, 1:], pairs, counts, len(sites)), "filters"),
    ):
        with pytest.raises(ValueError, match=message):
            ops.indice_conv(x.features, *given)
    forward = masked(x, window)[2]
    for table, rows in itertools.product([forward + 60, forward - 1], [len(sites), 3]):
        with pytest.raises(ValueError, match="indice_pairs"):
            ops.indice_maxpool_implicit_gemm(x.features, table, rows)
    with pytest.raises(NotImplementedError, match="int8"):
        ops.implicit_gemm(x.features, weight, forward, [], [], 1, [], False, False, output_scale=2)
    with pytest.raises(ValueError, match="at most 32 taps"):
        masked(x, ([5, 3, 3], *window[1:]), ConvAlgo.MaskSplitImplicitGemm)
