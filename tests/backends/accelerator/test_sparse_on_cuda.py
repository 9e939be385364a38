"""Sparse layers on a real GPU: their waits, graphs and streams, and a real spconv's numbers."""

import copy
import warnings
from importlib import import_module

import pytest
import torch

import compat
import compat.spconv.pytorch as ours
from compat.dispatch import backends

pytestmark = pytest.mark.skipif(compat.device().type != "cuda", reason="there is no GPU")

SHAPE = [21, 40, 36]


@pytest.fixture(params=["triton", "upstream"])
def forced(request):
    backend = backends()[request.param]
    library = backend.kernels["sparse_conv"].needs
    if reason := backend.reason or (library and library.reason):
        pytest.skip(reason)
    with compat.use_backend(request.param):
        yield request.param


def cloud(library=ours, rows=5000, channels=16, device="cuda"):
    generator, extent = torch.Generator().manual_seed(rows), torch.Size([2, *SHAPE])
    cells = torch.randperm(extent.numel(), generator=generator)[:rows]
    indices = torch.stack(torch.unravel_index(cells, extent), 1).int()
    features = torch.randn(rows, channels, generator=generator)
    return library.SparseConvTensor(features.to(device), indices.to(device), SHAPE, 2)


def two_stages(library):
    return library.SparseSequential(
        library.SubMConv3d(16, 16, 3, indice_key="fine"),
        library.SubMConv3d(16, 16, 3, indice_key="fine"),
        library.SparseConv3d(16, 16, 3, 2, 1, indice_key="down"),
        library.SubMConv3d(16, 16, 3, indice_key="coarse"),
        library.SubMConv3d(16, 16, 3, indice_key="coarse"),
        library.SparseConv3d(16, 16, 3, 2, 1),
    )


def dense_and_gradients(network, x):
    dense = network(x).dense()
    grads = torch.autograd.grad(dense.square().sum(), [*network.parameters()])
    return [tensor.detach().cpu() for tensor in (dense, *grads)]


def assert_alike(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * float(wanted.abs().max()))


def count_waits(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_only_a_layer_that_makes_new_sites_waits(forced, unchecked, mode):
    network = two_stages(ours).cuda()
    with mode():
        network(cloud())
        x = cloud()
        waits = count_waits(lambda: network(x).dense())
    # Torch cannot see spconv's own two waits. Ours there looks for repeats among the first sites.
    assert waits == {"triton": 2, "upstream": 1}[forced]


@pytest.mark.oracle("spconv")
def test_the_numbers_are_spconvs(forced):
    real = import_module("spconv.pytorch")
    if import_module("spconv.cppconstants").CPU_ONLY_BUILD:
        pytest.skip("this spconv was built without CUDA")
    network, theirs = two_stages(ours).cuda(), two_stages(real).cuda()
    theirs.load_state_dict(network.state_dict())
    assert_alike(dense_and_gradients(network, cloud()), dense_and_gradients(theirs, cloud(real)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ours.SparseConv3d(16, 16, 3, stride=2, padding=2, dilation=2),
        lambda: ours.SubMConv3d(16, 16, 5),
        lambda: ours.SubMConv3d(16, 16, 5, large_kernel_fast_algo=True),
        lambda: ours.SubMConv3d(16, 16, 3, algo=ours.ConvAlgo.MaskSplitImplicitGemm),
    ],
    ids=["dilated", "large", "large and fast", "split"],
)
def test_unusual_layers_on_a_side_stream(forced, make):
    layer = make()
    with compat.use_backend("reference"):
        expected = dense_and_gradients(layer, cloud(rows=900, device="cpu"))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_alike(dense_and_gradients(copy.deepcopy(layer).cuda(), cloud(rows=900)), expected)


@pytest.mark.only_backend("triton")
def test_a_graph_of_submanifold_layers_takes_new_sites(backend):
    network, x = ours.SparseSequential(*list(two_stages(ours))[:2]).cuda(), cloud()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        network(x)
        with torch.cuda.graph(graph):
            captured = network(x).features
        x.indices.copy_(x.indices.roll(7, 0))
        graph.replay()
        assert torch.equal(captured, network(x).features)
        x.indices[3, 2] = -1
        graph.replay()
    assert captured[3].isnan().all()
    with pytest.raises(ValueError, match="outside its batch_size or its spatial_shape"):
        compat.synchronize()


@pytest.mark.only_backend("triton")
def test_a_compiled_network_trains_as_the_eager_one(backend):
    network = two_stages(ours).cuda()
    compiled = torch.compile(network, backend="aot_eager")
    assert_alike(dense_and_gradients(compiled, cloud()), dense_and_gradients(network, cloud()))


@pytest.mark.only_backend("triton")
def test_a_relaunch_tells_alignments_apart(backend):
    layer, x = ours.SubMConv3d(16, 16, 3).cuda(), cloud()
    shifted = torch.cat([x.features.new_zeros(1), x.features.flatten()])[1:].view(-1, 16)
    with torch.no_grad():
        results = [layer(x.replace_feature(rows)).features for rows in [x.features, shifted] * 2]
    assert_alike(results[1:], results[:1] * 3)
