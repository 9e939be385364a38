"""Every op's `Form`, by checking the reference as if it were a vendor's kernel."""

from dataclasses import replace

import pytest
import torch

from compat._base.arguments import by_name
from compat._ops import all_ops
from compat.backends import Backend
from compat.dispatch import Draw, backends
from compat.dispatch._checking import check_thread, kinds, parts, trial
from compat.dispatch._checking.trial import Outcome
from compat.dispatch._contract import contract_of

CPU = torch.device("cpu")
every_op = pytest.mark.parametrize("op", all_ops().values(), ids=all_ops())


def calls_of(op, dtype=torch.float32):
    """The kernel's arguments for each sample that is not empty."""

    def intercept(make):
        op.function(*make(Draw(dtype if dtype in op.dtypes else op.dtypes[0])))
        return check_thread.first_calls().get(op.name)

    calls = [
        check_thread.run(lambda make=make: intercept(make), CPU) for make in op.samples.values()
    ]
    return [args for args in calls if args and args[0].numel()]


def check(op, args):
    return check_thread.run(lambda: trial.check(op, "vendor", args, True, 0), CPU)


@pytest.fixture
def as_vendor(monkeypatch):
    """Offers a backend whose one kernel is the reference's, with `alter` applied to its result."""

    def offer(op, alter=lambda result: result):
        kernel, vendor = backends()["reference"].kernels[op.name], Backend("vendor", devices=None)
        vendor.kernels[op.name] = replace(kernel, run=lambda *args: alter(kernel.run(*args)))
        monkeypatch.setitem(backends(), "vendor", vendor)

    return offer


@pytest.fixture
def tiny_budget(monkeypatch):
    monkeypatch.setattr(parts, "VALUES", 40)
    monkeypatch.setattr(parts, "MOST_BUDGETS", float("inf"))


def spoil(result):
    first = next(x for x in (result if isinstance(result, tuple) else [result]) if x is not None)
    wrong = first * 1.05 if first.is_floating_point() else first + 1
    if isinstance(result, tuple):
        return tuple(wrong if each is first else each for each in result)
    return wrong


@every_op
def test_it_names_the_kernels_arguments_and_their_ranks(op):
    names, form = contract_of(op.name).names, op.form
    assert {*form.inputs, *form.positions.split(), *form.counts.split()} <= set(names)
    for name, axes in form.inputs.items():
        given = [args[names.index(name)] for args in calls_of(op)]
        ranks = {tensor.dim() for tensor in given if tensor is not None}
        assert axes == ("...",) or len(axes) in ranks or not ranks, name


@pytest.mark.parametrize(
    "name",
    [
        *("scatter_reduce", "scatter_product", "ungroup_rows", "contour_expand", "pixel_group"),
        *("bev_pool", "bev_unpool", "frustum_pool", "voxel_pool", "moe_permute"),
    ],
)
def test_another_number_of_results_is_a_new_size_and_no_new_kind(name):
    op = all_ops()[name]
    args = calls_of(op)[0]
    larger = list(args)
    larger[contract_of(name).names.index(op.form.counts)] += 1
    (kind, sizes), (new_kind, new_sizes) = (kinds.kind_and_sizes(op, x) for x in (args, larger))
    assert (new_kind, sum(new_sizes)) == (kind, sum(sizes) + 1)


@every_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_right_kernel_passes_on_a_part_of_each_call(op, dtype, as_vendor, tiny_budget):
    as_vendor(op)
    outcomes = [check(op, args) for args in calls_of(op, dtype)]
    assert Outcome.PASSED in outcomes
    assert set(outcomes) <= {Outcome.PASSED, Outcome.UNDECIDED}


@every_op
def test_a_wrong_kernel_fails(op, as_vendor):
    as_vendor(op, spoil)
    assert str(check(op, calls_of(op)[0])).startswith("output ")


@pytest.mark.parametrize("name", ["rms_norm", "roi_align", "deformable_attention", "sparse_conv"])
def test_a_wrong_kernel_fails_on_a_part(name, as_vendor, tiny_budget):
    op = all_ops()[name]
    as_vendor(op, spoil)
    for args in calls_of(op):
        assert check(op, args) is not Outcome.PASSED
    assert isinstance(check(op, calls_of(op)[0]), str)


def test_a_close_call_is_still_excused_once_its_op_has_an_option(as_vendor, monkeypatch):
    op, kernels = all_ops()["nms"], backends()["reference"].kernels
    released = kernels["nms"]
    as_vendor(op, lambda kept: kept[:1])

    def nms(boxes, scores, labels, threshold, offset, most=None):
        return released.run(boxes, scores, labels, threshold, offset)[:most]

    monkeypatch.setitem(kernels, "nms", replace(released, run=nms))
    boxes, scores = torch.tensor([[0.0, 0, 2, 1], [0, 0, 1, 1]]), torch.tensor([2.0, 1])
    assert check(op, (boxes, scores, None, 0.5001, 0, None)) is Outcome.UNDECIDED
    assert "its shape is" in check(op, (boxes, scores, None, 0.9, 0, None))


@every_op
def test_its_test_of_a_close_call_names_the_kernels_arguments(op):
    if op.form.close_call:
        by_name(op.form.close_call, ("actual", "expected", *contract_of(op.name).names))
