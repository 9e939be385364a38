"""What one check makes of a kernel, where the inputs make that hard to tell."""

import gc
import pickle
import weakref
from dataclasses import replace

import pytest
import torch

from compat._ops import all_ops
from compat._ops.voxels.voxelize import make_voxel_grid
from compat.backends import Backend
from compat.backends.geometry import Geometry
from compat.dispatch import Draw, backends
from compat.dispatch._checking import check_thread, parts, trial
from compat.dispatch._checking.trial import Outcome

CPU = torch.device("cpu")
WAYMO = make_voxel_grid([0.1, 0.1, 0.15], [-75.2, -75.2, -2, 75.2, 75.2, 4])


@pytest.fixture
def outcome(monkeypatch):
    """Checks `kernel(reference, *args)` as an op's kernel."""

    def check(name, kernel, *args):
        reference, vendor = backends()["reference"].kernels[name], Backend("vendor", devices=None)
        vendor.kernels[name] = replace(reference, run=lambda *args: kernel(reference.run, *args))
        monkeypatch.setitem(backends(), "vendor", vendor)
        return check_thread.run(lambda: trial.check(all_ops()[name], "vendor", args, True, 0), CPU)

    return check


def unchanged(reference, *args):
    return reference(*args)


def with_gradient_times(factor, tensor):
    return tensor.detach() + factor * (tensor - tensor.detach())


def norm_arguments(rows, dtype=torch.float32):
    return torch.randn(rows, 8).to(dtype).requires_grad_(), torch.ones(8, dtype=dtype), 1e-5, dtype


def sparse_arguments(sample):
    def intercept():
        op = all_ops()["sparse_conv"]
        op.function(*op.samples[sample](Draw(torch.float32)))
        return check_thread.first_calls()[op.name]

    return check_thread.run(intercept, CPU)


@pytest.mark.parametrize("fault", [None, "output 0", "the gradient of weight"])
def test_a_weights_gradient_near_the_end_of_float16_hides_no_fault(outcome, fault):
    """A LiDAR network's first layer sums raw coordinates over all rows."""

    def kernel(reference, features, weight, *others):
        y = reference(features, with_gradient_times(1.1 if fault else 1, weight), *others)
        return 1.1 * y if fault == "output 0" else y

    features, weight, _, geometry, inverse = sparse_arguments("submanifold")
    features = (4e3 * features.detach().sign()).half()
    weight = (weight.detach() / 1000).half().requires_grad_()
    found = outcome("sparse_conv", kernel, features, weight, None, geometry, inverse)
    assert str(found).startswith(fault) if fault else found is Outcome.PASSED


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_floats_of_another_dtype_are_a_fault(outcome, dtype):
    found = outcome("rms_norm", lambda right, *args: right(*args).half(), *norm_arguments(9, dtype))
    assert found.startswith(f"output 0: its dtype is torch.float16, not {dtype}")


def test_integers_of_another_dtype_are_a_fault(outcome):
    found = outcome(
        "voxel_cells", lambda right, *args: right(*args).long(), torch.rand(9, 3), WAYMO
    )
    assert found == "output 0: its dtype is torch.int64, not torch.int32"


@pytest.mark.parametrize("rows", [496, 512])
def test_a_wrong_length_of_an_axis_that_is_cut_is_a_fault(outcome, monkeypatch, rows):
    def kernel(reference, *args):
        return reference(*args).repeat(2, 1)[:rows]

    monkeypatch.setattr(parts, "VALUES", 1000)
    assert f"{rows} rows, not 500" in outcome("rms_norm", kernel, *norm_arguments(500))


def test_an_output_that_lacks_the_cut_axis_is_still_compared(outcome, monkeypatch):
    def swaps_the_axes(reference, *args):
        reduced, cells, *others = reference(*args)
        return reduced, cells.flip(1), *others

    monkeypatch.setattr(parts, "VALUES", 2000)
    args = torch.randn(100, 64), torch.randint(4, (100, 3), dtype=torch.int32), "mean"
    assert outcome("dynamic_scatter", unchanged, *args) is Outcome.PASSED
    assert str(outcome("dynamic_scatter", swaps_the_axes, *args)).startswith("output 1")


def test_a_fault_of_sixteen_bits_is_not_taken_for_ties(outcome):
    def kernel(reference, features, *others):
        return reference(with_gradient_times(1 + (features.itemsize == 2), features), *others)

    features, boxes = torch.randn(1, 4, 9, 9).half(), torch.tensor([[1.2, 0.7, 7.1, 6.4]])
    args = features.requires_grad_(), torch.zeros(1).long(), boxes, (2, 2), 1.0, 2, False, True
    assert str(outcome("roi_align", kernel, *args)).startswith("the gradient of features")


@pytest.mark.parametrize(("shift", "is_right"), [(1e-5, True), (0.02, False)])
@pytest.mark.parametrize("name", ["voxel_cells", "voxelize"])
def test_points_on_edges_far_from_the_grids_origin(outcome, name, shift, is_right):
    """At 75 m, one step of float32 is 8e-6."""

    def kernel(reference, points, grid, *limits):
        return reference(points - points.new_tensor([shift, shift, 0]), grid, *limits)

    points, limits = torch.randint(-50, 50, (500, 3)) / 100, (500, 4) * (name == "voxelize")
    assert (outcome(name, kernel, points, WAYMO, *limits) is Outcome.PASSED) == is_right


@pytest.mark.parametrize("budget", [2**24, 500], ids=["whole", "in part"])
@pytest.mark.parametrize("sample", ["strided", "inverse"])
def test_a_geometry_from_a_pickle(outcome, monkeypatch, sample, budget):
    monkeypatch.setattr(parts, "VALUES", budget)
    monkeypatch.setattr(parts, "MOST_BUDGETS", float("inf"))
    args = [
        pickle.loads(pickle.dumps(arg)) if isinstance(arg, Geometry) else arg
        for arg in sparse_arguments(sample)
    ]
    assert outcome("sparse_conv", unchanged, *args) is Outcome.PASSED
    assert "off" in outcome("sparse_conv", lambda right, *args: 1.1 * right(*args), *args)


def test_a_kernel_that_runs_out_of_memory_leaves_none_held(outcome):
    def runs_out(reference, x, *others):
        workspace = x.clone()
        held.append(weakref.ref(workspace))
        raise torch.OutOfMemoryError

    held = []
    gc.disable()
    try:
        assert outcome("rms_norm", runs_out, *norm_arguments(9)) is Outcome.UNDECIDED
        assert held[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("pairs", "expected"), [(800, Outcome.PASSED), (100, Outcome.TOO_LARGE)])
def test_a_stacked_search_keeps_to_the_budget_of_pairs(outcome, monkeypatch, pairs, expected):
    monkeypatch.setattr(parts, "PAIRS", pairs)
    args = torch.rand(40, 3), torch.rand(20, 3), torch.tensor([40]), torch.tensor([20]), 0.0, 0.5, 4
    assert outcome("stacked_ball_query", unchanged, *args) is expected
