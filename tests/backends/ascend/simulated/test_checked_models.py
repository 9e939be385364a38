"""Whole layers and networks keep the CPU's numbers over vendor kernels that are wrong in part."""

import copy
from dataclasses import replace

import mx_driving
import pytest
import torch
import torch.distributed as dist
from mx_driving.ops import sparse_functional
from torch.testing import assert_close
from torch.testing._internal.distributed.fake_pg import FakeStore

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat.dispatch import _op, backends
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking import parts
from compat.mmcv import ops

pytestmark = [
    pytest.mark.usefixtures("first_use"),
    pytest.mark.filterwarnings("ignore::compat.FallbackWarning"),
]


@pytest.fixture(autouse=True)
def _exact_products(monkeypatch):
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)


def trained(network, call, device, *tensors):
    network, tensors = copy.deepcopy(network).to(device), [each.to(device) for each in tensors]
    y = call(network, *tensors)
    incoming = torch.linspace(-1, 2, y.numel()).view_as(y).to(device)
    return [each.cpu() for each in (y, *torch.autograd.grad(y, [*network.parameters()], incoming))]


def backends_of_a_right_step(op, network, call, *tensors):
    expected = trained(network, call, "cpu", *tensors)
    with compat.trace() as trace:
        assert_close(trained(network, call, "npu", *tensors), expected, rtol=1e-4, atol=1e-4)
    return [call.backend for call in trace.calls if call.op == op]


def sparse_step(network, rows):
    def call(network, features, sites):
        return network(spconv.SparseConvTensor(features, sites, [6, 7, 30], 2)).features

    cells = torch.randperm(2 * 6 * 7 * 30)[:rows]
    sites = torch.stack(torch.unravel_index(cells, (2, 6, 7, 30)), 1).int()
    return backends_of_a_right_step("sparse_conv", network, call, torch.randn(rows, 16), sites)


@pytest.fixture(params=["whole", "in part"])
def _budget(request, monkeypatch):
    if request.param == "in part":
        monkeypatch.setattr(parts, "VALUES", 4000)


@pytest.mark.usefixtures("_budget")
@pytest.mark.parametrize(
    ("fault", "small", "large"),
    [
        ("32 channels", ["ascend", "portable", "ascend"], ["ascend", "portable", "ascend"]),
        ("many rows", ["ascend"] * 3, ["portable", "portable", "ascend"]),
        ("backward", ["portable", "portable", "ascend"], ["portable", "portable", "ascend"]),
    ],
)
def test_a_sparse_network(monkeypatch, fault, small, large):
    def wrong(features, *others):
        y, *rest = right(features, *others)
        if fault == "backward":
            return y + 0.05 * (y - y.detach()), *rest
        is_wrong = features.shape[1] == 32 if fault == "32 channels" else len(features) >= 300
        return (1.05 * y if is_wrong else y), *rest

    right = sparse_functional.indice_subm_conv
    monkeypatch.setattr(sparse_functional, "indice_subm_conv", wrong)
    network = spconv.SparseSequential(
        spconv.SubMConv3d(16, 32, 3, indice_key="fine"),
        spconv.SubMConv3d(32, 16, 3, indice_key="fine"),
        spconv.SparseConv3d(16, 16, 3, 2, 1),
    )
    assert [sparse_step(network, rows) for rows in (150, 300)] == [small, large]


def test_the_vendors_own_fault_at_256_channels_and_stride_2_would_be_caught(monkeypatch):
    def unmended(x, offset, mask, weight, bias, *options):
        return mx_driving.modulated_deform_conv2d(x, offset, mask, weight, bias, *options[:-1])

    def step(channels, stride):
        layer = ops.ModulatedDeformConv2dPack(channels, channels, 3, stride, 1, bias=False)
        torch.nn.init.normal_(layer.conv_offset.bias)
        x = torch.randn(1, channels, 5, 4)
        return backends_of_a_right_step("deform_conv", layer, lambda layer, x: layer(x), x)

    kernels = backends()["ascend"].kernels
    _op._find_candidates("deform_conv", "npu", None)
    kernel = replace(kernels["deform_conv"], run=unmended)
    monkeypatch.setitem(kernels, "deform_conv", kernel)
    monkeypatch.setitem(
        _op._ops["deform_conv"]._kernels, "ascend", bound_kernel("deform_conv", "ascend")
    )
    assert [step(256, 1), step(64, 2), step(256, 2)] == [["ascend"], ["ascend"], ["reference"]]


@pytest.fixture
def two_ranks():
    """This process is rank 0 of a group whose collectives do nothing."""
    dist.init_process_group("cpu:fake,npu:fake", rank=0, world_size=2, store=FakeStore())
    yield
    dist.destroy_process_group()


def test_ddp_hears_nothing_of_a_check(two_ranks):
    def count(state, bucket):
        reduced.append(bucket.buffer().cpu())
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    reduced, x = [], torch.randn(3, 8)
    norm = torch.nn.parallel.DistributedDataParallel(te.RMSNorm(8, device="npu"), init_sync=False)
    norm.register_comm_hook(None, count)
    norm(x.to("npu")).sum().backward()
    assert_close(reduced, [torch.nn.functional.rms_norm(x, [8], eps=1e-5).sum(0)])


def test_a_check_of_a_synchronised_norm_asks_no_other_rank(two_ranks, add_backend, monkeypatch):
    add_backend("vendor", ["npu"]).kernels["sync_batch_norm"] = backends()["reference"].kernels[
        "sync_batch_norm"
    ]
    collectives, counts = [], []
    monkeypatch.setattr(dist, "all_reduce", lambda *args, **options: collectives.append(args))
    norm, x = ops.SyncBatchNorm(4).to("npu"), torch.randn(3, 4, 5).to("npu")
    for _ in range(2):  # Only the first call is checked.
        with compat.trace() as trace:
            norm(x)
        counts.append(len(collectives))
    assert [call.backend for call in trace.calls] == ["vendor"]
    assert counts[1] == 2 * counts[0] > 0


def test_compiled_roi_align_stays_on_the_vendors_kernel():
    def call(layer, maps, rois):
        pool = ops.RoIAlign(2, 0.5, 2)
        return (pool if maps.is_cpu else torch.compile(pool, backend="eager"))(layer(maps), rois)

    maps, rois = torch.randn(2, 3, 7, 9), torch.tensor([[1, 1.3, 2.1, 14.2, 10.9]])
    served = backends_of_a_right_step("roi_align", torch.nn.Conv2d(3, 4, 1), call, maps, rois)
    assert served == ["ascend"]
