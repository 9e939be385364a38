"""Prints what a stub of libcuda gets from Triton's own launches, and from our repeats of them.

It runs in a process of its own, since an interpreted Triton has no launcher.
"""

import ctypes
import json
import re
import sys
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.backends.nvidia.driver import CudaDriver

from compat.backends.triton._relaunch import Relauncher

_SHAPE, _PARAMETERS = ctypes.POINTER(ctypes.c_uint * 8), ctypes.POINTER(ctypes.c_void_p)
OnLaunch = ctypes.CFUNCTYPE(None, _SHAPE, ctypes.c_void_p, ctypes.c_void_p, _PARAMETERS)


class OnTheGpu(torch.Tensor):
    is_cuda = True


@triton.jit(do_not_specialize=["plain"])
def kernel(out, other, number, FIRST: tl.constexpr, plain, factor, BLOCK: tl.constexpr = 128):
    total = tl.sum(tl.load(out + tl.arange(0, BLOCK))) * factor + number + plain + FIRST
    tl.store(out if other is None else other, total)


def calls(pinned):
    """Each differs from the first in one way. Some share its compiled kernel, and some must not."""
    floats = torch.zeros(8).as_subclass(OnTheGpu)
    usual = {"out": floats, "other": None, "number": 7, "FIRST": 2, "plain": 7, "factor": 0.5}
    changes = {
        "out": [floats[4:], floats[1:], floats.half()],
        "other": [floats, pinned],
        "number": [9, -1, 1, 0, 32, True, False, 2**31 - 1, -(2**31), 2**31, 2**40 + 1, 1.0],
        "FIRST": [3],
        "plain": [1, 32, 2**40],
        "factor": [1.0, -1e30],
    }
    for name, values in changes.items():
        for value in values:
            yield f"{name}={value}", tuple((usual | {name: value}).values()), {}
    for options in ({}, {"BLOCK": 256}, {"num_warps": 8}, {"enable_fp_fusion": False}):
        yield str(options), tuple(usual.values()), options


class Gpu:
    """The stub, and the few answers that Triton wants of torch."""

    def __init__(self, stub_path):
        self.stub, self.stream = ctypes.CDLL(stub_path), 0
        self.launches, self.sizes = [], {}
        self.callback = OnLaunch(self.record)
        self.set("on_launch", ctypes.cast(self.callback, ctypes.c_void_p).value)
        torch.cuda.current_device = lambda: 0
        torch.cuda.get_device_capability = lambda device: (8, 0)
        torch._C._cuda_getCurrentRawStream = lambda device: self.stream
        triton.runtime.driver.set_active(CudaDriver())

    def set(self, name, address):
        ctypes.c_void_p.in_dll(self.stub, name).value = address

    def record(self, shape, stream, function, parameters):
        values = [
            ctypes.string_at(parameters[place], size).hex()
            for place, size in enumerate(self.sizes.get(function, ()))
        ]
        self.launches.append([function, list(shape.contents), stream, values])

    def learn_parameters(self, compiled):
        bits = re.findall(r"\.param \.[a-z](\d+)", compiled.asm["ptx"])
        self.sizes[compiled.function] = [int(each) // 8 for each in bits]


def compare(gpu, cases):
    """Gives each case's label, Triton's launch and ours. Every first launch comes before them."""
    relaunchers = {function: Relauncher(function) for function, *_ in cases}
    for function, _, args, options in cases:
        relaunchers[function](0, 1, args, options)
    for number, (function, label, args, options) in enumerate(cases):
        gpu.stream, programs = 2**40 + 16 * number, number + 2
        gpu.learn_parameters(function[(1,)](*args, **options))
        function[(programs,)](*args, **options)
        with mock.patch.object(function, "run", side_effect=AssertionError("not a relaunch")):
            relaunchers[function](0, programs, args, options)
        yield label, *gpu.launches[-2:]


def main():
    gpu, pinned = Gpu(sys.argv[1]), torch.zeros(4, dtype=torch.int32)
    gpu.set("pinned", pinned.data_ptr())
    gpu.set("mapped", 2**44)
    json.dump(list(compare(gpu, [(kernel, *call) for call in calls(pinned)])), sys.stdout)


if __name__ == "__main__":
    main()
