"""Sparse layers and voxels stay right, and on the vendor's kernels, where those have faults."""

import copy
from functools import partial

import mx_driving
import pytest
import torch
from mx_driving._C import largest, strided, submanifold
from torch.testing import assert_close
from torch_npu import simulator

import compat
import compat.spconv.pytorch as spconv
from compat._ops import sparse
from compat._ops.scatter.dynamic import dynamic_scatter
from compat._ops.voxels.voxelize import make_voxel_grid, voxelize
from compat.backends.ascend.scatter import _largest
from compat.backends.ascend.sparse import _strided, _submanifold
from compat.dispatch._policy import self_checking

SHAPE = [7, 8, 9]


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    """A check would set a wrong kernel aside, and so hide it."""
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)
    with self_checking.override(False):
        yield


def repeated_sites(rows=150, shape=SHAPE):
    sites = torch.stack([torch.randint(limit, (rows,)) for limit in (2, *shape)], 1).int()
    return torch.cat([sites, sites[:20], sites[:5]])[torch.randperm(rows + 25)]


def outcome(network, features, sites, device, shape=SHAPE):
    network, features = copy.deepcopy(network).to(device), features.to(device).requires_grad_()
    output = network(spconv.SparseConvTensor(features, sites.to(device), shape, 3))
    is_dense = isinstance(output, torch.Tensor)
    values, places = (output, sites) if is_dense else (output.features, output.indices)
    grad = torch.linspace(-1, 2, values.numel()).view_as(values).to(device)
    grads = torch.autograd.grad(values, [features, *network.parameters()], grad)
    return [each.cpu() for each in (values, places, *grads)]


def compared(network, features, sites, shape=SHAPE):
    """Holds the NPU, in strict mode, to the reference on the CPU. Gives the vendor's calls."""
    with compat.use_backend("reference"):
        expected = outcome(network, features, sites, "cpu", shape)
    with compat.strict(), compat.trace() as trace, simulator.watch() as seen:
        actual = outcome(network, features, sites, "npu", shape)
    assert {call.backend for call in trace.calls} <= {"ascend"}
    assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    return seen


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = spconv.SubMConv3d(4, 16, 5, indice_key="wide")
        self.fine = spconv.SubMConv3d(16, 16, 3, indice_key="fine")
        self.coarse = spconv.SparseSequential(
            spconv.SparseConv3d(16, 24, 3, 2, 1, indice_key="down"),
            torch.nn.Tanh(),
            spconv.SparseConv3d(24, 32, 2, 2, indice_key="further"),
            spconv.SubMConv3d(32, 32, 3),
            spconv.SparseInverseConv3d(32, 24, 2, "further"),
            spconv.SparseInverseConv3d(24, 16, 3, "down"),
        )
        self.head = spconv.SubMConv3d(32, 5, 3, indice_key="fine")

    def forward(self, x):
        x = self.fine(self.stem(x))
        up = self.coarse(x)
        return self.head(up.replace_feature(torch.cat([x.features, up.features], 1)))


@pytest.mark.parametrize("checked", [False, True])
def test_a_u_net_with_repeated_sites(first_use, checked):
    sites = repeated_sites()
    with self_checking.override(checked):
        seen = compared(UNet(), torch.randn(len(sites), 4), sites)
    calls = {"indice_subm_conv": 4, "indice_conv": 2, "indice_inverse_conv": 2}
    assert seen.vendor_backward.keys() == calls.keys()
    assert checked or seen.vendor_backward == calls


def test_merged_rows_do_not_overflow_float16():
    layer = spconv.SparseConv1d(1, 1, 2, 2, bias=False)
    torch.nn.init.constant_(layer.weight, 2**-4)
    rows = torch.full((2, 1), 60_000.0).half().npu(), torch.zeros(2, 2).int().npu()
    with compat.strict():
        assert layer.half().npu()(spconv.SparseConvTensor(*rows, [4], 1)).features.item() == 7500


def test_a_strided_layer_of_more_pairs_than_backward_can_number(monkeypatch):
    """With float16 for float32, the limit is 2^11 pairs and not 2^24."""
    monkeypatch.setattr(strided, "DECODED_IN", torch.float16)
    network, sites = UNet().coarse, repeated_sites(300)
    features = torch.randn(len(sites), 16)
    with pytest.raises(AssertionError, match="not close"):
        compared(network, features, sites)
    monkeypatch.setattr(_strided, "_EXACT_PAIRS", 2**11)
    assert compared(network, features, sites).vendor["indice_conv"] > 2


def test_a_part_of_the_rows_may_reach_no_output(monkeypatch):
    monkeypatch.setattr(_strided, "_EXACT_PAIRS", 2)
    sites = torch.tensor([[0, 1], [0, 3], [0, 4], [1, 5], [1, 2]]).int()
    seen = compared(spconv.SparseConv1d(3, 2, 1, 2), torch.randn(5, 3), sites, [7])
    assert seen.vendor["indice_conv"] == 2


def test_a_submanifold_layer_too_large_for_the_workspace(monkeypatch):
    monkeypatch.setattr(submanifold, "WORKSPACE_BYTES", 2**14)
    monkeypatch.setattr(_submanifold, "_WORKSPACE_VALUES", 2**12)
    sites = repeated_sites()
    seen = compared(spconv.SubMConv3d(37, 19, 3), torch.randn(len(sites), 37), sites)
    assert seen.vendor == {"indice_subm_conv": 3 * 2, "subm_table": 1}


def convolve_strictly(size):
    x = spconv.SparseConvTensor(torch.ones(1, 2).npu(), torch.zeros(1, 4).int().npu(), SHAPE, 1)
    with compat.strict():
        spconv.SubMConv3d(2, 2, size).npu()(x)


def test_a_release_with_the_older_sparse_calls_is_declined(monkeypatch):
    def forward(ctx, features, indices, weight, out_spatial_shape, *rest):
        raise AssertionError("the arguments would be in the wrong places")

    monkeypatch.setattr(mx_driving.ops.sparse_functional.SubMConvFunction, "forward", forward)
    with pytest.raises(compat.BackendError, match=r"before 26\.0"):
        convolve_strictly(3)


def test_a_950_keeps_to_the_manuals_windows():
    with (
        simulator.chip("Ascend950PR_9599"),
        pytest.raises(compat.BackendError, match="sides up to 3"),
    ):
        convolve_strictly(5)


POOLS = {
    "max": partial(spconv.SparseMaxPool3d, 3, 2, 1),
    "max, uneven": partial(spconv.SparseMaxPool3d, (2, 1, 3), (2, 3, 1)),
    "average": partial(spconv.SparseAvgPool3d, 3, 2, 1),
    "global max": spconv.SparseGlobalMaxPool,
    "global average": spconv.SparseGlobalAvgPool,
    "dense": spconv.ToDense,
}


@pytest.mark.parametrize("name", POOLS)
def test_pools_of_ties_and_of_values_that_are_not_finite(name):
    sites = repeated_sites()
    features = torch.randn(len(sites), 131).round()
    features[::9, 0], features[::7, 1], features[:, 2] = torch.nan, torch.inf, -torch.inf
    features[::5, 0] = torch.inf
    seen = compared(POOLS[name](), features, sites)
    assert seen.vendor["scatter_max"] == (2 if "max" in name else 0)


@pytest.mark.parametrize("name", ["max", "average", "global max"])
def test_pools_on_a_950(name):
    sites = repeated_sites()
    with simulator.chip("Ascend950PR_9599"):
        compared(POOLS[name](), torch.randn(len(sites), 3), sites)


def test_a_pool_of_more_windows_than_one_call_takes(monkeypatch):
    monkeypatch.setattr(largest, "MOST_GROUPS", 50)
    monkeypatch.setattr(_largest, "_MOST_GROUPS", 50)
    sites = repeated_sites()
    assert compared(POOLS["max"](), torch.randn(len(sites), 3), sites).vendor["scatter_max"] > 2


def test_an_inverse_layer_after_a_pool():
    pool = spconv.SparseMaxPool3d(3, 2, 1, indice_key="down")
    network = spconv.SparseSequential(pool, spconv.SparseInverseConv3d(3, 5, 3, "down"))
    sites = repeated_sites()
    compared(network, torch.randn(len(sites), 3), sites)


def test_output_sites_are_those_of_a_dense_pool():
    sites, window = repeated_sites(20, (17, 12)), sparse.make_window(2, (3, 2), 2, (1, 0))
    grid = torch.zeros(2, 17, 12).index_put(tuple(sites.T), torch.tensor(1.0))
    with compat.strict():
        found = sparse.strided_geometry(sites.npu(), (17, 12), 2, window).out_indices
    assert_close(found.cpu(), torch.max_pool2d(grid, (3, 2), 2, (1, 0)).nonzero().int())


@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
def test_a_voxel_of_more_points_than_a_core_holds(on_both, reduction):
    coors = (torch.rand(1500, 3) < 0.02).int()
    calls = on_both(dynamic_scatter, torch.randn(1500, 64).requires_grad_(), coors, reduction)
    assert [call.backend for call in calls] == ["ascend"]


def test_a_hard_voxel_too_large_for_a_core_goes_to_plain_torch(on_both):
    grid = make_voxel_grid([1, 1, 1], [0, 0, 0, 2, 2, 2])
    for columns, backend in ((28, "ascend"), (44, "reference")):
        (call,) = on_both(voxelize, torch.rand(9, columns) * 2, grid, 5, 1000)
        assert call.backend == backend
