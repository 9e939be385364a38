"""Right kernels on awkward inputs, none of which may set a kernel aside.

Each kernel here is the reference, made to round or to choose otherwise, as a right vendor's may.
"""

import math
import warnings
from dataclasses import replace

import pytest
import torch
from torch import nn

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat._ops import all_ops
from compat._ops.voxels.voxelize import make_voxel_grid
from compat.backends import Backend
from compat.dispatch import backends
from compat.dispatch._checking import check_thread, self_check, trial
from compat.dispatch._checking.trial import Outcome
from compat.mmcv import ops

pytestmark = pytest.mark.usefixtures("first_use")
NPU = torch.device("npu")


@pytest.fixture
def outcome(monkeypatch):
    """Checks `kernel(reference, *args)` as an op's kernel, once it is seen to differ from ours."""

    def check(name, kernel, *args, differs=True):
        reference, vendor = backends()["reference"].kernels[name], Backend("vendor", devices=None)
        vendor.kernels[name] = replace(reference, run=lambda *args: kernel(reference.run, *args))
        monkeypatch.setitem(backends(), "vendor", vendor)
        placed = [arg.to(NPU) if isinstance(arg, torch.Tensor) else arg for arg in args]
        gaps, between = [], trial.judging.gaps_between
        monkeypatch.setattr(
            trial.judging, "gaps_between", lambda *args: gaps.append(between(*args)) or gaps[-1]
        )
        found = check_thread.run(
            lambda: trial.check(all_ops()[name], "vendor", placed, True, 0), NPU
        )
        assert any(gaps) == differs
        return found

    return check


def unchanged(reference, *args):
    return reference(*args)


def lattice(side):
    return torch.cartesian_prod(*[torch.arange(side, dtype=torch.float32)] * 3)[None]


def test_another_of_equally_near_points(outcome):
    def last_wins(reference, xyz, centres, k):
        return xyz.shape[1] - 1 - reference(xyz.flip(1), centres, k)

    points = lattice(6).repeat(1, 3, 1)
    assert isinstance(outcome("knn", last_wins, points, lattice(5) + 0.5, 10), Outcome)


def test_a_wrong_neighbour_among_ties_is_still_caught(outcome):
    def skips_the_first(reference, xyz, centres, k):
        return reference(xyz[:, 1:], centres, k) + 1

    assert "integers differ" in outcome("knn", skips_the_first, lattice(6), lattice(5), 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_another_of_equal_maxima(outcome, dtype):
    def last_wins(reference, feats, coors, mode):
        reduced, cells, voxels, counts = reference(feats.flip(0), coors.flip(0), mode)
        return reduced, cells, voxels.flip(0), counts

    feats = (torch.randn(4000, 8) - 2).relu().to(dtype).requires_grad_()
    coors = torch.randint(4, (4000, 3), dtype=torch.int32)
    assert isinstance(outcome("dynamic_scatter", last_wins, feats, coors, "max"), Outcome)


def test_another_of_equally_far_points(outcome):
    def in_reverse(reference, xyz, count):
        order = torch.arange(xyz.shape[1], 0, -1, device=xyz.device) % xyz.shape[1]
        return order[reference(xyz[:, order], count).long()].int()

    assert outcome("furthest_point_sample", in_reverse, lattice(5), 30) is Outcome.UNDECIDED


@pytest.mark.parametrize(("shift", "is_right"), [(-1e-6, True), (-0.2, False)])
@pytest.mark.parametrize("name", ["nms", "nms_rotated"])
def test_boxes_on_the_threshold(outcome, name, shift, is_right):
    def shifted(reference, boxes, scores, labels, threshold, *others):
        return reference(boxes, scores, labels, threshold + shift, *others)

    # Neighbours in this row overlap by exactly a half, and the last pair by 0.4.
    x = torch.cat([torch.arange(20.0), torch.tensor([100, 100 + 9 / 7])])
    columns = (x, 0, x + 3, 1) if name == "nms" else (x, 0, 3, 1, 0)
    boxes = torch.stack([torch.zeros(22) + column for column in columns], 1)
    scores = torch.arange(22.0) + 1
    options = (0.5 + 1e-7, 0)[: 1 + (name == "nms")]
    found = outcome(name, shifted, boxes, scores, None, *options)
    assert isinstance(found, Outcome) == is_right


def test_points_on_the_edges_of_voxels(outcome):
    def rounds_down(reference, points, grid, *limits):
        origin = tuple(start + 1e-6 for start in grid.origin)
        return reference(points, replace(grid, origin=origin), *limits)

    grid, points = make_voxel_grid([0.5] * 3, [0, 0, 0, 4, 4, 4]), torch.randint(16, (500, 3)) / 4
    assert outcome("voxelize", rounds_down, points, grid, 300, 4) is Outcome.PASSED


def test_points_on_the_faces_of_boxes(outcome):
    def faces_are_inside(reference, points, boxes):
        return reference(points, boxes + boxes.new_tensor([0, 0, 0, 1, 1, 1, 0]) * 1e-6)

    boxes = torch.tensor([[[2.0, 2, 2, 2, 4, 2, 0]]])
    assert isinstance(outcome("points_in_boxes_all", faces_are_inside, lattice(7), boxes), Outcome)


def test_the_other_side_of_a_kink(outcome):
    """A new deformable convolution's offsets are all 0, where their gradient has two values."""

    def from_the_left(reference, x, offset, *others):
        return reference(x, offset - 1e-5, *others)

    x, offset = torch.randn(1, 4, 9, 9), torch.zeros(1, 18, 9, 9, requires_grad=True)
    settings = (1, 1), (1, 1), (1, 1), 1, 1, torch.float32
    args = x, offset, None, torch.randn(3, 4, 3, 3), None, *settings
    assert outcome("deform_conv", from_the_left, *args) is Outcome.UNDECIDED


def test_sums_that_cancel(outcome):
    def in_reverse(reference, features, indices, weight):
        return reference(features, indices.flip(2), weight.flip(2))

    features, indices = 1e4 + torch.randn(1, 8, 50) / 100, torch.randint(50, (1, 70, 3)).int()
    weight = torch.tensor([0.3, 0.4, -0.7]).repeat(1, 70, 1)
    assert isinstance(outcome("three_interpolate", in_reverse, features, indices, weight), Outcome)


def test_overflow_in_float16(outcome):
    def saturates(reference, *args):
        return reference(*args).nan_to_num()

    x = (300 * torch.randn(9, 8)).half()
    found = outcome("activation", saturates, x, "silu", True, torch.float16)
    assert found is Outcome.UNDECIDED


@pytest.mark.parametrize("wild", [math.nan, math.inf, 1e30])
def test_numbers_that_are_not_ordinary_do_not_stop_a_check(outcome, wild):
    def hides_them(reference, *args):
        return reference(*args).nan_to_num(0, 0, 0)

    x = torch.randn(9, 8)
    x[3, 4] = wild
    args = x.requires_grad_(), torch.randn(8), 1e-5, torch.float32
    assert outcome("rms_norm", hides_them, *args, differs=False) is Outcome.PASSED
    assert "off" in outcome("rms_norm", lambda right, *args: 1.05 * right(*args), *args)


def test_zeros_decide_nothing(outcome):
    args = torch.zeros(9, 8), torch.ones(8), 1e-5, torch.float32
    assert outcome("rms_norm", unchanged, *args, differs=False) is Outcome.UNDECIDED


def test_almost_zero_where_zero_is_right(outcome):
    def nudged(reference, x, *others):
        return reference(x + 1e-18, *others)

    args = torch.zeros(9, 8), torch.ones(8), 1e-5, torch.float32
    assert outcome("rms_norm", nudged, *args) is Outcome.UNDECIDED


def test_a_device_without_memory_for_the_check(outcome):
    def runs_out(reference, *args):
        raise torch.OutOfMemoryError

    args = torch.ones(9, 8), torch.ones(8), 1e-5, torch.float32
    assert outcome("rms_norm", runs_out, *args, differs=False) is Outcome.UNDECIDED


def test_a_layer_norm_of_many_bfloat16_rows():
    norm, x = te.LayerNorm(8, params_dtype=torch.bfloat16).to(NPU), torch.randn(2000, 8).bfloat16()
    with compat.strict(), compat.trace() as trace:
        norm(x.to(NPU))
    assert [call.backend for call in trace.calls] == ["ascend"]


def test_the_vendors_gradient_exactly_one_pixel_outside_a_level():
    def gradient(device):
        value = torch.ones(1, 4, 1, 8, device=device)
        shapes, weights = torch.tensor([[2, 2]]).to(device), torch.ones(1, 1, 1, 1, 1).to(device)
        location = torch.tensor([-0.25, 0.25]).to(device).requires_grad_()  # Pixel (-1, 0).
        attend = all_ops()["deformable_attention"].function
        attend(value, shapes, None, location.view(1, 1, 1, 1, 1, 2), weights).sum().backward()
        return location.grad[0].item()

    with compat.strict():
        assert gradient(NPU) == 0
    assert gradient("cpu") == 16  # Eight channels rise by 1 over half of the level.


class _Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.sparse = spconv.SparseSequential(
            spconv.SubMConv3d(4, 16, 3), nn.ReLU(), spconv.SparseConv3d(16, 16, 2, 2)
        )
        self.deform = ops.ModulatedDeformConv2dPack(16, 8, 3, padding=1)
        self.head = nn.Sequential(te.RMSNorm(8), te.ops.SwiGLU(), nn.Linear(4, 1))

    def forward(self, features, indices):
        x = self.sparse(spconv.SparseConvTensor(features, indices, [2, 8, 8], 1))
        return self.head(self.deform(x.dense()[:, :, 0]).permute(0, 2, 3, 1))


def test_two_hundred_steps_of_mixed_precision_set_nothing_aside():
    network = _Network().to("npu")
    optimizer = torch.optim.SGD(network.parameters(), 0.05)
    scale, overflows = 2.0**24, 0
    with compat.strict(), warnings.catch_warnings():
        warnings.simplefilter("error", compat.FallbackWarning)
        for step in range(200):
            rows = int(torch.randint(20, 41, ()))
            indices = torch.stack([torch.randint(n, (rows,)) for n in (1, 2, 8, 8)], 1).int()
            features = torch.randn(rows, 4) * (1e6 if step % 64 == 0 else 1)
            with torch.autocast("npu", torch.float16):
                loss = (network(features.to(NPU), indices.to(NPU)).float() - 1).square().mean()
            optimizer.zero_grad()
            (scale * loss).backward()
            gradients = [parameter.grad for parameter in network.parameters()]
            if torch.cat([gradient.flatten() for gradient in gradients]).isfinite().all():
                torch._foreach_div_(gradients, scale)
                optimizer.step()
            else:
                scale, overflows = scale / 2, overflows + 1
    checks = [record.checks for known in self_check._records.values() for record in known.values()]
    assert 5 <= overflows <= 50
    assert len(checks) >= 5
    assert 2 <= min(checks) <= max(checks) <= 20
