"""`upstream` over spconv's real CPU build."""

import copy
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

import compat
import compat.spconv.pytorch as ours
from compat.backends.upstream._libraries import spconv as spconv_library
from compat.backends.upstream.sparse._tables import safely_on

pytestmark = [pytest.mark.oracle("spconv"), pytest.mark.only_backend("upstream")]


def unet():
    return ours.SparseSequential(
        ours.SubMConv3d(3, 6, 3, indice_key="fine"),
        ours.SparseConv3d(6, 8, 3, 2, 1, indice_key="down"),
        ours.SubMConv3d(8, 8, (3, 1, 3), dilation=(2, 1, 1)),
        ours.SparseMaxPool3d(2, indice_key="pool"),
        ours.SparseConv3d(8, 8, 1, 2, indice_key="thin"),
        ours.SparseInverseConv3d(8, 5, 1, "thin"),
    )


def run(model, sites):
    features = torch.arange(len(sites) * 3.0).sin().view(-1, 3).requires_grad_()
    output = model(ours.SparseConvTensor(features, sites, [12, 13, 14], 2))
    grads = torch.autograd.grad(output.features.square().sum(), [features, *model.parameters()])
    return output.indices, output.features, grads


def assert_like_the_reference(model, rows=3000):
    sites = torch.stack([torch.randint(n, (rows,)) for n in (2, 12, 13, 14)], 1).int()
    with compat.trace() as trace:
        actual = run(model, sites)
    with compat.use_backend("reference"):
        expected = run(copy.deepcopy(model), sites)
    assert {call.backend for call in trace.calls} == {"upstream"}
    assert_close(actual, expected, rtol=1e-4, atol=1e-3)


def test_it_has_our_rows_and_numbers_on_any_threads(backend):
    torch.set_num_threads(2)
    model = unet()
    model.add(ours.SparseConvTranspose3d(5, 2, 3, 2, 1, dilation=2))
    assert_like_the_reference(model)
    assert torch.get_num_threads() == 2


def test_it_is_not_chosen_on_a_cpu_unless_forced(backend):
    with compat.use_backend(None), compat.trace() as trace:
        run(unet(), torch.zeros(1, 4, dtype=torch.int32))
    assert all("upstream" not in (call.backend, *call.declined) for call in trace.calls)


def test_a_grid_whose_keys_overflow_is_declined(backend):
    x = ours.SparseConvTensor(torch.ones(1, 1), torch.zeros(1, 4, dtype=torch.int32), [2048] * 3, 1)
    with pytest.raises(compat.BackendError, match=r"under 2\^31 cells"):
        ours.SubMConv3d(1, 1, 3)(x)


def test_the_gpu_path_passes_spconvs_tables_in_their_places(backend):
    """Implicit GEMM needs CUDA. These stand-ins have its signatures, and use the CPU's pairs."""
    from spconv.core import ConvAlgo
    from spconv.pytorch import functional, ops

    real_tables = ops.get_indice_pairs_implicit_gemm

    @functools.wraps(real_tables)
    def tables(*args):
        given = inspect.signature(real_tables).bind(*args).arguments
        assert given.pop("algo") == ConvAlgo.MaskImplicitGemm
        assert given.pop("is_train") is True
        sites, pairs, _ = ops.get_indice_pairs(**given, algo=ConvAlgo.Native)
        forward = torch.full((pairs.shape[1], len(sites)), -1)
        backward = torch.full(pairs.shape[1:], -1)
        for tap, (sources, targets) in enumerate(pairs.long().transpose(0, 1)):
            present = sources >= 0
            forward[tap, targets[present]] = sources[present]
            backward[tap, sources[present]] = targets[present]
        return sites, None, forward, backward, [forward], [backward], [forward], [backward], "masks"

    def gemm(*args):
        given = (
            inspect.signature(functional.SparseImplicitGemmFunction.forward)
            .bind(None, *args)
            .arguments
        )
        for way in ("fwd", "bwd"):
            assert given[f"pair_mask_{way}_splits"][0] is given[f"pair_{way}"]
            assert given[f"mask_argsort_{way}_splits"][0] is given[f"pair_{way}"]
        assert (given["masks"], given["is_train"], given["fp32_accum"]) == ("masks", True, True)
        assert given["num_activate_out"] == given["pair_fwd"].shape[1]
        rows = torch.nn.functional.pad(given["features"], (0, 0, 0, 1))[given["pair_fwd"]]
        return torch.einsum("tri,oti->ro", rows, given["filters"].flatten(1, -2))

    model = ours.SparseSequential(*list(unet())[:3], ours.SparseInverseConv3d(8, 5, 3, "down"))
    with (
        patch.object(ops, "get_indice_pairs_implicit_gemm", tables),
        patch.object(functional, "implicit_gemm", gemm),
        patch("compat.backends.upstream.sparse.conv.prefers_implicit_gemm", lambda _: True),
    ):
        assert_like_the_reference(model, rows=300)


class Asked(Exception):
    pass


def asked_of_spconv(layer):
    """The arguments with which a layer on a GPU would have spconv build its tables."""
    from spconv.pytorch import ops

    real = ops.get_indice_pairs_implicit_gemm

    @functools.wraps(real)
    def tables(*args, **options):
        given = inspect.signature(real).bind(*args, **options)
        given.apply_defaults()
        raise Asked(given.arguments)

    x = ours.SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 4, 4, 4]]), [9] * 3, 1)
    with (
        patch.object(ops, "get_indice_pairs_implicit_gemm", tables),
        patch("compat.backends.upstream.sparse.conv.prefers_implicit_gemm", lambda _: True),
        pytest.raises(Asked) as asked,
    ):
        layer(x)
    return asked.value.args[0]


@pytest.mark.parametrize(
    ("stride", "dilation", "direct"),
    [(2, 1, True), (2, 3, True), (2, 2, False), (2, (1, 4, 1), False)],
)
def test_the_direct_table_is_used_only_where_it_has_room(backend, stride, dilation, direct):
    layer = ours.SparseConv3d(1, 1, 3, stride, 2, dilation)
    assert asked_of_spconv(layer)["direct_table"] is direct


def test_a_programs_choices_reach_spconv(backend, monkeypatch):
    import spconv.constants

    split = ours.SubMConv3d(1, 1, 3, algo=ours.ConvAlgo.MaskSplitImplicitGemm)
    assert asked_of_spconv(split)["algo"].name == "MaskSplitImplicitGemm"
    assert asked_of_spconv(ours.SubMConv3d(1, 1, 5))["algo"].name == "Native"
    large = ours.SubMConv3d(1, 1, 5, large_kernel_fast_algo=True)
    assert asked_of_spconv(large)["algo"].name == "MaskImplicitGemm"
    monkeypatch.setattr("compat.spconv.constants.SPCONV_USE_DIRECT_TABLE", False)
    assert asked_of_spconv(ours.SparseConv3d(1, 1, 3, 2))["direct_table"] is False
    for allowed in (True, False):
        monkeypatch.setattr("compat.spconv.constants.SPCONV_ALLOW_TF32", allowed)
        run(unet(), torch.zeros(1, 4, dtype=torch.int32))
        assert spconv.constants.SPCONV_ALLOW_TF32 is allowed


@pytest.mark.parametrize("in_first", [False, True])
def test_the_weight_layouts_of_spconv_2_1(backend, monkeypatch, in_first):
    """Its native algorithm takes `[*kernel, out, in]`, or `in` first under `FILTER_HWIO`."""
    from spconv import constants
    from spconv.pytorch import ops

    forward, backward, out_axis = ops.indice_conv, ops.indice_conv_backward, -1 if in_first else -2

    def old_forward(features, filters, *rest):
        return forward(features, filters.movedim(out_axis, 0).contiguous(), *rest)

    def old_backward(features, filters, *rest):
        grads = backward(features, filters.movedim(out_axis, 0).contiguous(), *rest)
        return grads[0], grads[1].movedim(0, out_axis)

    monkeypatch.delattr(constants, "ALL_WEIGHT_IS_KRSC")
    monkeypatch.setattr(constants, "FILTER_HWIO", in_first)
    monkeypatch.setattr(ops, "indice_conv", old_forward)
    monkeypatch.setattr(ops, "indice_conv_backward", old_backward)
    assert_like_the_reference(ours.SparseSequential(ours.SubMConv3d(3, 4, 5)), rows=300)


def test_a_thread_that_leaves_first_does_not_undo_anothers_patch(backend):
    ops, cpu = spconv_library["pytorch.ops"], torch.device("cpu")
    original, entered, left = ops.get_current_stream, Event(), Event()

    def stream_after_the_other_has_left():
        with safely_on(cpu):
            entered.set()
            left.wait(60)
            return ops.get_current_stream()

    with ThreadPoolExecutor(1) as pool:
        with safely_on(cpu):
            stream = pool.submit(stream_after_the_other_has_left)
            entered.wait(0.2)
        left.set()
        assert stream.result() == 0
    assert ops.get_current_stream is original
