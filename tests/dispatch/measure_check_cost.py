"""Prints the table of the self-check's cost in docs/checks.md. Our C++ stands in for the device."""

import statistics
import timeit
from unittest.mock import patch

import torch

import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat._bench.lidar.voxels import densify, simulated_scan
from compat._bench.measure import peak_extra_bytes
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking import self_check, trial
from compat.dispatch._op import Op
from compat.mmcv import ops


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def sparse(scale):
    x = densify(simulated_scan(), scale).sparse_tensor(spconv)
    spconv.SubMConv3d(64, 64, 3)(x.replace_feature(leaf(len(x.indices), 64)))


def deformable_convolution():
    layer = ops.ModulatedDeformConv2d(256, 256, 3, padding=1)
    layer(leaf(2, 256, 50, 84), leaf(2, 18, 50, 84), leaf(2, 9, 50, 84))


def attention():
    shapes, each = torch.tensor([[116, 200], [58, 100], [29, 50], [15, 25]]), (6, 10_000, 8, 4, 8)
    ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(
        leaf(6, 30_825, 8, 32), shapes, torch.rand(*each, 2, requires_grad=True), leaf(*each)
    )


JOBS = {
    "submanifold convolution, 64 channels, 59,524 voxels": lambda: sparse(4),
    "the same with 386,906 voxels, in part": lambda: sparse(26),
    "DCNv2 on 2 by 256 by 50 by 84": deformable_convolution,
    "BEVFormer's attention over six cameras, in part": attention,
    "RMSNorm of 8,192 by 4,096, in part": lambda: te.RMSNorm(4096)(leaf(8192, 4096)),
}


def last_call_of(job):
    with patch.object(Op, "_run", autospec=True, side_effect=Op._run) as run:
        job()
    op, _, _, args = run.call_args.args
    return op, args


def cells(op, args):
    def check():
        assert trial.check(op, "cpu", args, True, 0) is trial.Outcome.PASSED

    own = trial._own_arguments(args, True)
    on_the_device = trial._on_the_device(op, bound_kernel(op.name, "cpu"), own, 0, 1)
    with (
        patch.object(trial, "_own_arguments", return_value=own),
        patch.object(trial, "_on_the_device", return_value=on_the_device),
    ):
        seconds = statistics.median(timeit.repeat(check, number=1, repeat=3))
        memory = peak_extra_bytes(check, torch.device("cpu"))
    with patch.object(trial, "check", return_value=trial.Outcome.PASSED):
        between = timeit.repeat(lambda: self_check.fault(op, "cpu", args), number=1000, repeat=3)
    return f"{seconds:.1f} s", f"{memory >> 20} MiB", f"{1000 * statistics.median(between):.0f} µs"


if __name__ == "__main__":
    for title, job in JOBS.items():
        print("|", " | ".join([title, *cells(*last_call_of(job))]), "|", flush=True)
