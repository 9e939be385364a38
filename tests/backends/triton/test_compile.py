"""Every kernel compiles, as its wrapper launches it: the interpreter accepts more than that."""

import json
import os
import re
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import torch

from compat.backends.triton import _launch, _limits
from compat.backends.triton._probe import triton_version

pytestmark = pytest.mark.only_backend("triton")

# The least that a block may have from compute capability 8.0 on.
SHARED_MEMORY = 99 * 1024
T4_SHARED_MEMORY = 64 * 1024
DECIDE_SIZES = ("sparse.sites.", "sparse.geometry.", "sparse.bitmap.", "voxels.voxelize.")
SPARSE_PRODUCTS = "sparse.conv.convolve", "sparse.conv.weight_parts"
TILES_PRODUCT = "fp8.matmul.multiply_tiles"  # It needs compute capability 8.9.


def learning(dtype, *shape):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def train(*outputs):
    sum(output.sum() for output in outputs).backward()


def describe(value):
    if not isinstance(value, torch.Tensor):
        return value
    offset = value.data_ptr() % 16 // value.element_size()
    return {"dtype": str(value.dtype).removeprefix("torch."), "offset": offset}


@cache
def recorded_launches(device, files="*.py", function="work"):
    """Only the kernels of tables and voxels run, since later launches' sizes depend on them."""
    launches, find_kernel = [], _launch.find_kernel

    class Recorder:
        def __init__(self, name):
            self.name = name

        def __getitem__(self, grid):
            def record(*args, **options):
                launches.append((self.name, [*map(describe, args)], options))
                if self.name.startswith(DECIDE_SIZES):
                    find_kernel(self.name)[grid](*args, **options)

            return record

    # With no arithmetic run, the interpreter has no reason to decline bfloat16.
    with (
        mock.patch.object(_launch, "find_kernel", Recorder),
        mock.patch.object(_limits, "INTERPRETED", False),
        device,
    ):
        for family in sorted(Path(__file__).with_name("launches").glob(files)):
            runpy.run_path(str(family))[function](learning, train)
    return json.dumps(launches)


def compiled_for(capability, launches):
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_launches.py"), str(capability)],
        input=launches,
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.skipif(triton_version() < (3, 6), reason="an older Triton does not serve a T4")
def test_the_kernels_without_tensor_cores_compile_for_a_t4(device):
    last = {name: (name, *rest) for name, *rest in json.loads(recorded_launches(device))}
    served = [
        launch
        for name, launch in last.items()
        if not name.startswith(("sparse.conv.", TILES_PRODUCT))
    ]
    compiled = compiled_for(75, json.dumps(served))["compiled"]
    assert len(compiled) == len(served)
    for kernel in compiled:
        assert kernel["shared"] <= T4_SHARED_MEMORY, kernel["name"]


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(device, capability):
    declined = {TILES_PRODUCT} if capability < 89 else set()
    launches = [each for each in json.loads(recorded_launches(device)) if each[0] not in declined]
    report = compiled_for(capability, json.dumps(launches))
    assert {kernel["name"] for kernel in report["compiled"]} == set(report["kernels"]) - declined
    if not declined:
        ptx = next(
            kernel["ptx"] for kernel in report["compiled"] if kernel["name"] == TILES_PRODUCT
        )
        assert re.search(r"wgmma\.mma_async\S*\.f32\.e5m2\.e4m3", ptx)
        assert "cp.async" in ptx
    for kernel in report["compiled"]:
        assert kernel["shared"] <= SHARED_MEMORY, kernel["name"]
    steps = [kernel["ptx"] for kernel in report["compiled"] if kernel["name"].startswith("sde.")]
    assert steps
    for ptx in steps:
        assert "fma.rn" not in ptx, "replay could round differently from sampling"
    for kernel in report["compiled"]:
        if kernel["name"] == "conv.deformable.sample":
            assert re.search(r"ld\.global\S*\.v[24]", kernel["ptx"]), "it reads channels singly"
    if capability == 90:
        pools = [each["ptx"] for each in report["compiled"] if each["name"] == "rois.align.pool"]
        assert any(re.search(r"(atom|red)\.global\S*\.v[24]", ptx) for ptx in pools)
    for name in SPARSE_PRODUCTS:
        in_float16 = next(kernel["ptx"] for kernel in report["compiled"] if kernel["name"] == name)
        assert ("wgmma.mma_async" if capability == 90 else "mma.sync") in in_float16, name
        assert "cp.async" in in_float16, f"{name} does not overlap its reads with its products"


@pytest.mark.skipif("EVERY_TUNING" not in os.environ, reason="it takes minutes; set EVERY_TUNING=1")
@pytest.mark.parametrize("capability", [80, 90])
def test_every_choice_of_sparse_convolution_compiles(device, capability):
    launches = recorded_launches(device, "sparse.py", "every_choice")
    products = {json.dumps(each) for each in json.loads(launches) if each[0] in SPARSE_PRODUCTS}
    compiled = compiled_for(capability, f"[{','.join(products)}]")["compiled"]
    assert len(compiled) > 50
    assert max(kernel["shared"] for kernel in compiled) <= SHARED_MEMORY
