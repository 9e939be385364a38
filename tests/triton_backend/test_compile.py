"""Every kernel compiles, as its wrapper launches it: the interpreter accepts more than that."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import torch

from compat._ops.activation import activation
from compat._ops.box_overlaps import box_iou_rotated
from compat._ops.deformable_attention import deformable_attention
from compat._ops.fp8.quantize import (
    E4M3,
    E5M2,
    Quantized,
    amax,
    dequantize,
    quantize,
    quantize_blocks,
)
from compat._ops.nms import nms, nms_rotated
from compat._ops.norm import rms_norm
from compat._ops.rotary import rotary
from compat._ops.sampling.deform_conv import deform_conv
from compat._ops.sampling.rois import roi_align
from compat._ops.sde.step import sde_step
from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import make_window, strided_geometry, submanifold_geometry
from compat._ops.sparse.pool import sparse_max_pool
from compat.backends.triton import _launch, _limits
from compat.backends.triton.fp8_matmul import _pad

pytestmark = pytest.mark.only_backend("triton")

# The least that a block may have on any GPU that the backend takes.
SHARED_MEMORY = 99 * 1024
HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def learning(dtype, *shape):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def train(*outputs):
    sum(output.sum() for output in outputs).backward()


def sparse_work():
    indices = torch.tensor([[0, 1, 2, 3], [1, 2, 2, 2]])
    same = submanifold_geometry(indices, (41, 1600, 1408), 4, make_window(3, 3))
    halved = strided_geometry(indices, (41, 2**20, 2**20), 4, make_window(3, 3, 2, 1))

    def layer(dtype, ins, outs, geometry):
        weight, bias = learning(dtype, outs, 3, 3, 3, ins), learning(dtype, outs)
        return sparse_conv(learning(dtype, 2, ins), weight, bias, geometry)

    train(layer(HALF, 128, 128, same))
    train(layer(SINGLE, 64, 64, halved))
    layer(BRAIN, 5, 16, halved)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        layer(SINGLE, 32, 32, same)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    train(sparse_max_pool(learning(SINGLE, 2, 32), halved))


def dense_work():
    train(rms_norm(learning(BRAIN, 2, 4096), learning(BRAIN, 4096), 1e-5, False))
    train(rms_norm(learning(SINGLE, 1, 9000), learning(SINGLE, 9000), 1e-5, False))
    train(activation(learning(BRAIN, 2, 2048), "silu", True))
    train(activation(learning(HALF, 1, 1), "gelu", False))
    train(activation(learning(SINGLE, 1, 2), "srelu", True))
    train(rotary(learning(BRAIN, 2, 3, 4, 128), *torch.zeros(2, 3, 1, 128), False))
    rotary(learning(HALF, 1, 80), *torch.zeros(2, 64, dtype=HALF), True)
    x, scale = learning(BRAIN, 2, 4096), torch.ones(2)
    train(*sde_step(x, x, x.float(), scale, scale, scale, BRAIN))
    sde_step(*[torch.zeros(2, 1)] * 3, scale, scale, None, None)
    points = learning(SINGLE, 2, 3, 8, 4, 4, 2)
    shapes = torch.tensor([[2, 2]] * 4)
    train(deformable_attention(learning(HALF, 2, 16, 8, 32), shapes, None, points, points[..., 0]))
    x = torch.zeros(64, 128, dtype=BRAIN)
    data, _ = quantize(x, amax(x), E4M3)
    dequantize(Quantized(data, scale[0], E4M3))
    dequantize(Quantized(*quantize_blocks(x.T, E5M2, True), E5M2))
    _pad(data.T, 128, 64)


def detection_work():
    rois = torch.zeros(2, 5)
    train(roi_align(learning(BRAIN, 1, 256, 4, 4), rois, 7, 0.25, 0, "avg", True))
    train(roi_align(learning(HALF, 1, 1, 1, 1), rois, 1, 1, 2, "max", False))
    x, offset = learning(SINGLE, 1, 128, 1, 1), learning(SINGLE, 1, 2, 1, 1)
    train(deform_conv(x, offset, None, x, None, 1, 0, 1, 1, 1))
    nms(torch.zeros(600, 4), torch.zeros(600), torch.arange(600), 0.5)
    nms(torch.zeros(1, 4), torch.zeros(1), None, 0.5, 1)
    nms_rotated(torch.zeros(600, 5), torch.zeros(600), None, 0.5)
    train(box_iou_rotated(rois, learning(SINGLE, 3, 5), "iou", False))
    train(box_iou_rotated(learning(SINGLE, 2, 5), rois, "iof", True))


def describe(value):
    if not isinstance(value, torch.Tensor):
        return value
    offset = value.data_ptr() % 16 // value.element_size()
    return {"dtype": str(value.dtype).removeprefix("torch."), "offset": offset}


@cache
def recorded_launches(device):
    """Only the tables' kernels run, since the sizes of later launches depend on them."""
    launches, find_kernel = [], _launch.find_kernel

    class Recorder:
        def __init__(self, name):
            self.name = name

        def __getitem__(self, grid):
            def record(*args, **options):
                launches.append((self.name, [*map(describe, args)], options))
                if self.name.startswith(("sites.", "tables.")):
                    find_kernel(self.name)[grid](*args, **options)

            return record

    # With no arithmetic run, the interpreter has no reason to decline bfloat16.
    with (
        mock.patch.object(_launch, "find_kernel", Recorder),
        mock.patch.object(_limits, "INTERPRETED", False),
        device,
    ):
        sparse_work()
        dense_work()
        detection_work()
    return json.dumps(launches)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(device, capability):
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_launches.py"), str(capability)],
        input=recorded_launches(device),
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert {kernel["name"] for kernel in report["compiled"]} == set(report["kernels"])
    for kernel in report["compiled"]:
        name, ptx = kernel["name"], kernel["ptx"]
        assert kernel["shared"] <= SHARED_MEMORY, name
        if name.startswith("sde_step."):
            assert "fma.rn" not in ptx, "replay could round differently from sampling"
    for name in ("sparse_conv.convolve", "sparse_conv.weight_parts"):
        in_float16 = next(kernel["ptx"] for kernel in report["compiled"] if kernel["name"] == name)
        assert ("wgmma.mma_async" if capability == 90 else "mma.sync") in in_float16, name
        assert "cp.async" in in_float16, f"{name} does not overlap its reads with its products"
