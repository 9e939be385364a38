"""`torch.compile(fullgraph=True)` takes sparse networks, and compiles them once for any rows."""

import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import compat
import compat.spconv.pytorch as spconv
from compat._base import tickets
from compat._base.tape import taped

from .networks import (
    SHAPE,
    Dense,
    UNet,
    Voxels,
    assert_close,
    assert_trains_alike,
    exported,
    points,
    rows,
    step,
)

# Inductor takes a minute, so `COMPILER=inductor` asks for it.
OPTIONS = {"backend": os.environ.get("COMPILER", "aot_eager"), "dynamic": True}


def test_a_u_net_trains_as_in_eager_code_and_repeats_no_work():
    model = Dense(UNet())
    compiled = assert_trains_alike(model, [rows(40), rows(131)], backend=OPTIONS["backend"])
    before = len(tickets._held)
    with compat.trace() as trace:
        step(compiled, compiled, rows(50))
    # Backward has run none of them again.
    assert [call.op for call in trace.calls].count("sparse_conv") == 6
    assert len(tickets._held) == before


def test_voxelisation_trains_as_in_eager_code():
    assert_trains_alike(Voxels(), [points(60), points(300)], **OPTIONS)


class Edits(nn.Module):
    """Moves the sites in place by `shift`, between layers that share a key."""

    def __init__(self, inverse):
        super().__init__()
        if inverse:
            self.first = spconv.SparseConv3d(4, 4, 2, 2, indice_key="key")
            self.second = spconv.SparseInverseConv3d(4, 4, 2, indice_key="key")
        else:
            self.first, self.second = (spconv.SubMConv3d(4, 4, 3, indice_key="key") for _ in "12")
        self.double()

    def forward(self, features, indices, shift):
        x = self.first(spconv.SparseConvTensor(features, indices.clone(), SHAPE, 2))
        x.indices.sub_(x.indices % 2 * shift)
        return self.second(x).dense()


def shifts(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_a_key_serves_while_the_sites_are_equal_and_no_longer(builds):
    model, inputs = Edits(inverse=False), rows(200)
    compiled = torch.compile(model, fullgraph=True, **OPTIONS)
    for shift, tables in ((shifts(0, 0, 0, 0), 1), (shifts(0, 0, 1, 1), 2)):
        expected = model(*inputs, shift)
        builds.clear()
        assert_close(compiled(*inputs, shift), expected)
        assert builds == {"submanifold": tables}
    with pytest.raises(ValueError, match="outside spatial_shape"):
        compiled(*inputs, shifts(0, 0, 0, 50))


def test_an_inverse_layer_refuses_other_sites():
    model, inputs = Edits(inverse=True), rows(50)
    compiled = torch.compile(model, fullgraph=True, **OPTIONS)
    assert_close(compiled(*inputs, shifts(0, 0, 0, 0)), model(*inputs, shifts(0, 0, 0, 0)))
    with pytest.raises(ValueError, match="the input's indices differ"):
        compiled(*inputs, shifts(0, 0, 0, 1))


def test_a_sparse_tensor_goes_from_eager_code_through_a_graph_and_back():
    down, middle, up, last = nn.ModuleList(
        [
            spconv.SparseConv3d(4, 4, 3, 2, indice_key="first"),
            spconv.SparseConv3d(4, 4, 2, 2, indice_key="second"),
            spconv.SparseInverseConv3d(4, 4, 2, indice_key="second"),
            spconv.SparseInverseConv3d(4, 4, 3, indice_key="first"),
        ]
    ).double()
    x = down(spconv.SparseConvTensor(*rows(50), SHAPE, 2))
    expected = last(up(middle(x))).dense()
    assert_close(last(up(torch.compile(middle, fullgraph=True, **OPTIONS)(x))).dense(), expected)


def test_a_grid_from_numpy_is_a_constant_that_may_not_change():
    model, inputs = Dense(spconv.SparseMaxPool3d(2, 2), shape=np.array(SHAPE)), rows(30)
    compiled = torch.compile(model, fullgraph=True, backend=OPTIONS["backend"])
    assert_close(compiled(*inputs), model(*inputs))
    model.shape += 2
    with pytest.raises(RuntimeError, match="spatial_shape has changed"):
        compiled(*inputs)


def test_a_tape_serves_only_the_memory_that_it_read():
    x, weight = torch.randn(3), torch.randn(3)
    tape = taped(torch.mul, [x, weight], [False, True])
    assert tape.fits([x.detach(), weight], [False, True])
    assert not tape.fits([x.clone(), weight], [False, True])
    assert not tape.fits([x, weight], [True, True])
    assert_close(tape.gradients(torch.ones(3), [False, True]), [x])


def test_other_batch_norms_are_as_they_were():
    exported(Dense(spconv.SparseMaxPool3d(2, 2)), rows(9))
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        nn.BatchNorm1d(3)(torch.ones(1, 3))
    norm, x = nn.BatchNorm1d(3), torch.randn(5, 3)
    if hasattr(torch.jit, "script"):
        torch.testing.assert_close(torch.jit.script(norm)(x), norm(x))

    def of_chosen_rows(x):
        chosen = x[x[:, 0] > 0]
        torch._check(chosen.shape[0] > 1)
        return nn.functional.batch_norm(chosen, x[0], x[1])

    graph = make_fx(of_chosen_rows, tracing_mode="symbolic")(x)
    assert "native_batch_norm" in graph.code
