"""Our backend and our facade, beside mx_driving's real Python layer."""

import inspect

import mx_driving
import pytest
import torch
from torch.testing import assert_close

import compat
from compat._extensions.openpcdet.bev_pool_ext import bev_pool_backward, bev_pool_forward
from compat._ops._parity_cases import all_cases
from compat.dispatch import backends
from compat.dispatch._checking.parity import mismatches

KERNELS = backends()["ascend"].kernels
CASES = [
    case
    for case in all_cases(compat.device())
    if case.backend == "ascend" and KERNELS[case.op.name].needs.name == "mx_driving"
]


@pytest.mark.filterwarnings("ignore:.*falls back")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_parity_through_the_real_layer(case):
    try:
        assert list(mismatches(case)) == []
    except compat.BackendError as error:
        if "self-check" in str(error):
            raise
        pytest.skip(str(error))


def unet(library, mode):
    torch.manual_seed(0)
    return library.SparseSequential(
        library.SubMConv3d(4, 16, 3, indice_key="fine", mode=mode),
        torch.nn.Tanh(),
        library.SparseConv3d(16, 32, 3, 2, 1, indice_key="down", mode=mode),
        library.SparseConv3d(32, 32, 1, indice_key="same", mode=mode),
        library.SparseInverseConv3d(32, 16, 3, indice_key="down", mode=mode),
        library.SubMConv3d(16, 8, 3, bias=False, indice_key="fine", mode=mode),
    )


@pytest.mark.parametrize("mode", ["mmcv", "spconv"])
@pytest.mark.parametrize("place", ["cpu", "npu"])
def test_a_model_written_for_ascend_gives_its_numbers_through_compat(mode, place, monkeypatch):
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)
    models = {"theirs": unet(mx_driving, mode), "ours": unet(compat.mx_driving, mode)}
    assert_close(models["ours"].state_dict(), models["theirs"].state_dict())
    sites = (torch.rand(2, 5, 6, 7) < 0.3).nonzero().int()
    features, results = torch.randn(len(sites), 4), []
    for name, library, device in (
        ("theirs", mx_driving, "npu"),
        ("ours", compat.mx_driving, place),
    ):
        model = models[name].to(device)
        x = library.SparseConvTensor(features.to(device), sites.to(device), [5, 6, 7], 2)
        output = model(x).features
        grads = torch.autograd.grad(output.square().sum(), [*model.parameters()])
        results.append([tensor.cpu() for tensor in (output, *grads)])
    assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["SubMConv3d", "SparseInverseConv3d", "SparseConvTensor"])
def test_signatures(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(library, name)).parameters.values()]
        for library in (compat.mx_driving, mx_driving)
    )
    assert ours == theirs


@pytest.mark.parametrize("with_depth", [False, True])
def test_the_vendors_bev_pool_v3_gives_what_ours_does(with_depth):
    """Our backend calls the same two kernels, so this holds their arguments too."""
    from mx_driving.ops.bev_pool_v3 import bev_pool_v3

    depth, feat = torch.randn(1, 2, 3, 2, 1), torch.randn(1, 2, 2, 1, 8)
    args = [depth, feat, *[torch.randint(end, (9,)).int() for end in (12, 4, 120)]]
    if not with_depth:
        places = torch.tensor([[0, 4, 2, 1], [1, 0, 1, 0], [3, 2, 0, 1], [0, 4, 2, 1]]).int()
        args = [None, feat.view(4, 8), None, None, places]
    grad, found = torch.randn(2, 8, 3, 4, 5).npu(), []
    for function in (bev_pool_v3, compat.mx_driving.bev_pool_v3):
        given = [None if x is None else x.npu() for x in args]
        leaves = [x.requires_grad_() for x in given[:2] if x is not None]
        pooled = function(*given, [2, 3, 4, 5, 8])
        found.append([x.cpu() for x in (pooled, *torch.autograd.grad(pooled, leaves, grad))])
    assert_close(*found)


def test_the_vendors_bev_pool_gives_what_openpcdets_extension_does():
    """Its Python calls the two kernels that our backend calls, so this holds their arguments."""
    from mx_driving.ops.bev_pool import bev_pool

    grid, lengths, starts = (2, 3, 4, 5), *torch.tensor([[2, 1, 3], [0, 2, 3]])
    places = torch.tensor([[0, 4, 2, 1], [1, 0, 1, 0], [3, 2, 0, 1]]).repeat_interleave(lengths, 0)
    features, grad = torch.randn(6, 7), torch.randn(*grid, 7)
    leaf = features.npu().requires_grad_()
    pooled = bev_pool(leaf, places.npu(), *grid).permute(0, 2, 3, 4, 1)
    pooled.backward(grad.npu())
    assert_close(pooled.cpu(), bev_pool_forward(features, places, lengths, starts, *grid))
    assert_close(leaf.grad.cpu(), bev_pool_backward(grad, places, lengths, starts, *grid))
