"""A layer of experts on the simulated NPU: its results, its calls and its waits."""

import copy
import math

import pytest
import torch
import torch_npu
from torch.testing import assert_close
from torch_npu import simulator

import compat
import compat.transformer_engine.pytorch as te
from compat._base import deferred_checks
from compat._base.torch_private import foreach_add_
from compat.dispatch._checking import self_check
from compat.transformer_engine.common import recipe
from compat.transformer_engine.pytorch import router

pytestmark = pytest.mark.filterwarnings("ignore:(?!.*set aside):compat.FallbackWarning")
RECIPES = {
    "plain": None,
    "delayed": recipe.DelayedScaling(amax_history_len=2),
    "current": recipe.Float8CurrentScaling(),
    "mx": recipe.MXFP8BlockScaling(),
    "tiles": recipe.Float8BlockScaling(),
}


class Experts(torch.nn.Module):
    """Expert 0 is never chosen. The one wait, for the counts, is the caller's, as in Megatron."""

    def __init__(self, count, **options):
        super().__init__()
        self.gate = torch.nn.Parameter(torch.randn(16, count))
        self.register_buffer("bias", torch.arange(count).clamp(max=1) * 9.0)
        self.linear = te.GroupedLinear(count, 16, 16, device="cpu", **options)
        self.pad, self.unpad = te.Fp8Padding(count), te.Fp8Unpadding(count)

    def forward(self, x):
        settings = 2, False, None, None, None, "sigmoid", self.bias
        probs, mask = router.fused_topk_with_score_function(x.float() @ self.gate, *settings)
        rows, row_probs, places = te.moe_permute_with_probs(x, probs, mask, 2 * len(x))
        sizes = mask.sum(0).tolist()
        rows = self.unpad(self.linear(*self.pad(rows, sizes)), sizes)
        return te.moe_unpermute(rows * row_probs[:, None].to(x.dtype), places, probs, x.shape)


def step(model, x, fp8=None):
    model.zero_grad()
    x = x.to(model.gate.device).detach().requires_grad_()
    with te.autocast(enabled=fp8 is not None, recipe=fp8):
        y = model(x)
    y.sum().backward()
    return [y, x.grad, *(parameter.grad for parameter in model.parameters())]


def counted(model, x, fp8=None):
    step(model, x, fp8)  # The first step moves the histories.
    with simulator.watch() as seen:
        step(model, x, fp8)
    return seen


@pytest.mark.parametrize(("name", "count"), [*((name, 5) for name in RECIPES), ("plain", 130)])
@pytest.mark.usefixtures("first_use")
def test_a_checked_step_gives_the_cpus_results_from_the_vendors_kernels(name, count):
    model, x = Experts(count), torch.randn(21, 16)
    moved = copy.deepcopy(model).to("npu")
    with compat.trace() as trace:
        actual = step(moved, x, RECIPES[name])
    assert_close(actual, step(model, x, RECIPES[name]), check_device=False)
    moving = [call for call in trace.calls if "grouped" in call.op or "permute" in call.op]
    assert {call.backend for call in moving} == {"ascend"}
    assert not moved.linear.weight0.grad.any()


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.usefixtures("unchecked")
def test_the_calls_do_not_grow_with_the_experts_and_only_the_caller_waits(name):
    x = torch.randn(21, 16, device="npu")
    few, many = (counted(Experts(count).to("npu"), x, RECIPES[name]) for count in (4, 64))
    assert (many.aten, many.vendor, many.uploads) == (few.aten, few.vendor, few.uploads)
    assert many.vendor["npu_grouped_matmul"] == 4
    assert (many.waits, many.ai_cpu) == (1, {})


@pytest.mark.usefixtures("unchecked")
def test_nor_do_they_grow_with_main_grad(monkeypatch):
    def in_one_launch(*lists):  # As torch_npu's is. The simulator's would loop.
        with simulator.vendor_call("foreach"):
            foreach_add_(*lists)

    monkeypatch.setattr("compat._ops.transformer.main_grad.foreach_add_", in_one_launch)
    x, seen = torch.randn(21, 16, device="npu").bfloat16(), []
    for count in (4, 64):
        model = Experts(count, fuse_wgrad_accumulation=True, params_dtype=x.dtype).to("npu")
        for parameter in model.linear.parameters():
            parameter.main_grad = torch.zeros_like(parameter, dtype=torch.float32)
        seen.append(counted(model, x))
    assert (seen[0].aten, seen[0].vendor) == (seen[1].aten, seen[1].vendor)
    assert seen[1].vendor["npu_grouped_matmul_add_"] == seen[1].vendor["foreach"] == 1


@pytest.mark.usefixtures("first_use")
def test_new_numbers_of_rows_are_no_new_kind_for_the_self_check():
    model = Experts(4).to("npu")
    step(model, torch.randn(21, 16))
    kinds = sum(map(len, self_check._records.values()))
    step(model, torch.randn(17, 16))
    assert sum(map(len, self_check._records.values())) == kinds


@pytest.mark.parametrize(
    "call", ["npu_grouped_matmul", "npu_moe_token_permute", "npu_moe_token_unpermute"]
)
@pytest.mark.usefixtures("first_use")
def test_a_wrong_kernel_is_set_aside(call):
    model, x = Experts(4), torch.randn(21, 16)
    with simulator.fault(call), pytest.warns(Warning, match="set aside"):
        actual = step(copy.deepcopy(model).to("npu"), x)
    assert_close(actual, step(model, x), check_device=False)


@pytest.mark.usefixtures("unchecked")
def test_indices_never_wait_and_chunks_wait_once_to_be_checked():
    x, order = torch.randn(5, 3), torch.tensor([2, 0, 1], device="npu")
    moved, (sizes, wrong) = x.to("npu"), torch.tensor([[2, 0, 3], [2, 9, 3]], device="npu")
    with simulator.watch() as seen:
        chunks = te.moe_sort_chunks_by_index(moved, sizes, order)
        rows, _ = te.moe_permute(moved[:3], order[:, None], 0, map_type="index")
    assert (seen.waits, seen.ai_cpu) == (1, {})
    assert_close((chunks.cpu(), rows.cpu()), (x.roll(3, 0), x[[1, 2, 0]]))
    with pytest.raises(ValueError, match=r"split_sizes must add up to the 5 rows .* add up to 14"):
        te.moe_sort_chunks_by_index(moved, wrong, order)
    with pytest.raises(ValueError, match=r"each chunk once, but is \[2, 0, 3\]"):
        te.moe_sort_chunks_by_index(moved, sizes, sizes)


@pytest.mark.usefixtures("unchecked")
def test_a_device_that_defers_its_checks_gives_nan_for_bad_chunks_and_then_raises(monkeypatch):
    monkeypatch.setattr(deferred_checks, "DEVICE_TYPES", {"npu"})  # As a GPU does.
    monkeypatch.setattr(deferred_checks, "_boards", {})
    x, order = torch.ones(5, 3, device="npu"), torch.tensor([2, 0, 1], device="npu")
    assert te.moe_sort_chunks_by_index(x, order, order)[0].isnan().all()
    with pytest.raises(ValueError, match="split_sizes must add up"):
        deferred_checks.poll(x.device)


def test_the_traps_that_the_kernels_avoid():
    x, ends = torch.ones(2, 3, device="npu"), torch.tensor([0, 0], device="npu")
    options = {"group_list": ends, "split_item": 3}
    unwritten = torch_npu.npu_grouped_matmul([x[:0].T], [x[:0]], group_type=2, **options)
    assert math.isnan(unwritten[0].sum())
    with pytest.raises(RuntimeError, match="a lone weight"):
        torch_npu.npu_grouped_matmul([x], [x.T], group_type=0, **options)
    assert len(torch_npu.npu_moe_token_permute(x, ends, 0)[0]) == 2
    with pytest.raises(RuntimeError, match="negative index"):
        torch_npu.npu_moe_token_unpermute(x, ends.int() - 1)
