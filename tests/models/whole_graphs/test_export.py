"""`torch.export` takes sparse networks and voxelisation, and one program serves any rows."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import compat
import compat.spconv
import compat.spconv.pytorch as spconv
from compat._base import tickets
from compat._bench.lidar import backbones
from compat._bench.lidar.voxels import FEATURES
from compat.mmcv import ops

from .networks import Dense, Tables, UNet, Voxels, assert_close, exported, points, rows, step

TALL = (41, 16, 16)
MODELS = {
    "u-net": (lambda: Dense(UNet()), rows),
    "mmcv": (lambda: Dense(UNet(ops), ops), rows),
    "spconv 1": (lambda: Dense(UNet(compat.spconv), compat.spconv), rows),
    "tables": (lambda: Dense(Tables()), rows),
    "voxels": (Voxels, points),
    "backbone": (
        lambda: Dense(backbones.build("VoxelResBackBone8x", spconv), shape=TALL),
        lambda count: rows(count, TALL, FEATURES),
    ),
}
STRICT = ["mmcv", "tables"]  # Dynamo is slow, and `test_compile.py` has it trace more.


@pytest.mark.parametrize(
    ("name", "strict"), [*[(name, False) for name in MODELS], *[(name, True) for name in STRICT]]
)
def test_one_program_serves_any_number_of_rows(name, strict):
    build, draw = MODELS[name]
    model = build().eval()
    program = exported(model, draw(30), strict).module()
    for count in (30, 131, 1, 0):
        inputs = draw(count)
        assert_close(program(*inputs), model(*inputs))


@pytest.fixture(scope="module")
def u_net():
    model = Dense(UNet()).eval()
    return model, exported(model, rows(30))


@pytest.mark.parametrize("name", ["portable", "reference"])
def test_a_program_chooses_its_kernels_as_it_runs_and_has_gradients(u_net, name):
    model, program, inputs = u_net[0], u_net[1].module(), rows(50)
    with compat.use_backend(name), compat.trace() as trace:
        actual = step(program, program, inputs)
    assert {call.backend for call in trace.calls if call.op == "sparse_conv"} == {name}
    assert_close(actual, step(model, model, inputs))


def test_tables_are_built_once_for_each_key_and_freed_with_the_results(u_net, builds):
    before = len(tickets._held)
    u_net[1].module()(*rows(50)).sum().backward()
    assert builds == {"submanifold": 2, "strided": 2, "transposed": 1}
    assert len(tickets._held) == before


def test_backward_builds_again_what_an_offloaded_ticket_has_lost(u_net):
    model, program, inputs = u_net[0], u_net[1].module(), rows(50)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
        actual = step(program, program, inputs)
    assert_close(actual, step(model, model, inputs))


def test_a_site_outside_the_grid_raises(u_net):
    features, indices = rows(20)
    indices[7, 2] = 12
    with pytest.raises(ValueError, match="row 7 of indices has coordinate 12 on axis 1"):
        u_net[1].module()(features, indices)


class SizedByItsRows(nn.Module):
    def forward(self, features, indices):
        batch_size = indices.select(1, 0).max() + 1
        return spconv.SparseConvTensor(features, indices, (9, 12, 10), batch_size).dense(False)


def test_the_batch_size_may_come_from_the_data():
    program = exported(SizedByItsRows(), rows(30)).module()
    features, indices = rows(9)
    indices[3, 0] = 4
    assert_close(program(features, indices), SizedByItsRows()(features, indices))


def test_a_layer_follows_features_that_a_later_autocast_has_narrowed():
    model = Dense(spconv.SparseSequential(nn.Linear(4, 4), spconv.SubMConv3d(4, 4, 3))).float()
    features, indices = rows(40)
    inputs = features.float(), indices
    program = exported(model, inputs).module()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(step(program, program, inputs), step(model, model, inputs))


def test_a_norm_in_training_refuses_a_single_row_that_a_layer_has_found():
    layers = spconv.SparseSequential(spconv.SparseConv3d(4, 4, 2, 2), nn.BatchNorm1d(4))
    program = exported(Dense(layers), rows(30)).module()
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        program(torch.ones(2, 4).double(), torch.tensor([[0, 2, 2, 2], [0, 2, 2, 3]]).int())


LOAD = """
import sys, torch, compat.spconv.pytorch
for name in sys.argv[1:]:
    inputs, expected = torch.load(name + ".pt")
    torch.testing.assert_close(torch.export.load(name + ".pt2").module()(*inputs), expected)
"""


def test_a_saved_program_runs_in_another_process(u_net, tmp_path):
    voxels = Voxels().eval()
    cases = {
        str(tmp_path / "u_net"): (*u_net, rows(77)),
        str(tmp_path / "voxels"): (voxels, exported(voxels, points(30)), points(77)),
    }
    for name, (model, program, inputs) in cases.items():
        torch.export.save(program, f"{name}.pt2")
        torch.save((inputs, model(*inputs)), f"{name}.pt")
    subprocess.run([sys.executable, "-c", LOAD, *cases], check=True)


def test_the_ops_that_stored_programs_call_keep_their_schemas():
    schemas = {
        "sparse_sites": "(Tensor indices, SymInt[] shape, SymInt batch_size, Tensor? known, "
        "Tensor? known_ticket) -> (Tensor, Tensor)",
        "sparse_layer": "(Tensor features, Tensor? weight, Tensor? bias, Tensor sites, "
        "Tensor ticket, str layer, SymInt[] sizes) -> (Tensor, Tensor, Tensor, Tensor)",
        "sparse_same_sites": "(Tensor features, Tensor left, Tensor right, str message) -> Tensor",
        "sparse_to_dense": "(Tensor features, Tensor sites, Tensor ticket, SymInt[] shape, "
        "SymInt batch_size, bool channels_first) -> (Tensor, Tensor)",
        "points_to_voxels": "(Tensor points, float[] origin, float[] cell_size, SymInt[] cells, "
        "SymInt max_voxels, SymInt max_points) -> (Tensor, Tensor, Tensor, Tensor)",
        "points_to_cells": "(Tensor points, float[] origin, float[] cell_size, SymInt[] cells) "
        "-> Tensor",
        "scatter_to_cells": "(Tensor feats, Tensor coors, str reduce_type) "
        "-> (Tensor, Tensor, Tensor, Tensor)",
        "rows_after_fill": "(Tensor point_voxels, SymInt voxels) -> Tensor",
    }
    for name, schema in schemas.items():
        op = getattr(torch.ops.npu_compat, name).default
        assert str(op._schema) == f"npu_compat::{name}{schema}"
