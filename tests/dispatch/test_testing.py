import pytest
import torch

import compat
from compat.dispatch import backends
from compat.testing import assert_backends_agree, compat_backend, compat_device  # noqa: F401


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.unused = compat.SparseConv2d(2, 3, 3, 2), torch.nn.Linear(1, 1)
        self.norm = torch.nn.BatchNorm1d(3)

    def forward(self, x, scale=1):
        y = self.conv(x)
        return {"sparse": y, "dropped": torch.dropout(self.norm(y.features), 0.5, True) * scale}


def sparse_input(device="cpu"):
    sites = torch.tensor([[0, 1, 1], [0, 1, 2], [0, 4, 4]], device=device)
    features = torch.randn(3, 2, device=device, requires_grad=True)
    return compat.SparseConvTensor(features, sites, [6, 6], 1)


def test_the_fixture_chooses_the_backend(compat_backend, compat_device):  # noqa: F811
    with compat.trace() as trace:
        Net().to(compat_device)(sparse_input(compat_device))
    assert trace.calls[0].backend == compat_backend


def test_backends_agree_and_nothing_changes():
    net, x = Net(), sparse_input()
    with compat.trace() as trace:
        assert_backends_agree(net, x, kwargs={"scale": torch.tensor(2.0)})
    here = {name for name, each in backends().items() if each.serves("cpu") and each.available}
    assert {call.backend for call in trace.calls} == here
    assert (net.conv.weight.grad, x.features.grad, net.norm.num_batches_tracked) == (None, None, 0)


def test_a_gradient_that_is_only_rounding_agrees_and_a_real_one_in_its_place_does_not(add_backend):
    right = backends()["reference"].kernels["sparse_conv"].run
    for name, extra in {"rounding": 1e-6, "faulty": 0.1}.items():

        def kernel(features, weight, bias, *rest, extra=extra):
            bias.register_hook(lambda grad: grad + extra)
            return right(features, weight, bias, *rest)

        add_backend(name).kernel("sparse_conv")(kernel)
    torch.manual_seed(0)
    net = compat.SparseSequential(compat.SubMConv2d(2, 3, 3), torch.nn.BatchNorm1d(3))
    assert_backends_agree(net, sparse_input(), backends="rounding")
    with pytest.raises(AssertionError, match=r"gradient of 0\.bias"):
        assert_backends_agree(net, sparse_input(), backends="faulty")


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="Module, not function"):
        assert_backends_agree(sparse_input)
    with pytest.raises(ValueError, match="tolerance must be"):
        assert_backends_agree(Net(), sparse_input(), tolerance=-1)


def test_a_wrong_gradient_is_named_and_a_declined_call_is_no_fault(add_backend):
    right = backends()["reference"].kernels["sparse_conv"].run
    add_backend("fussy").kernel("sparse_conv", declines=lambda *args: ["never"])(None)
    add_backend("faulty").kernel("sparse_conv")(
        lambda features, weight, *rest: right(features, 2 * weight - weight.detach(), *rest)
    )
    with pytest.raises(AssertionError) as raised:
        assert_backends_agree(Net(), sparse_input())
    (line,) = str(raised.value).splitlines()[1:]
    assert line.startswith("faulty on cpu, gradient of conv.weight: ")
