"""A pytest plug-in that sends every C++ call to driver.cpp, which the Makefile runs on qemu."""

import shlex
import subprocess
import sys
from array import array
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch

from compat.backends._shared import compiled as _compiled

# In the order of `DType` in csrc/core/tensor.h.
DTYPES = [torch.half, torch.bfloat16, torch.float, torch.double, torch.int, torch.long, torch.uint8]


def pytest_addoption(parser):
    parser.addoption("--driver", required=True, help="the command that starts the driver")


def pytest_configure(config):
    command = shlex.split(config.getoption("--driver"))
    driver = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    config.add_cleanup(driver.communicate)

    def kernel(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(call, driver, name)

    module = ModuleType(_compiled.module_name())
    module.__spec__, module.__getattr__ = ModuleSpec(module.__name__, None), kernel
    sys.modules[module.__name__] = module
    _compiled.native.cache_clear()


def encoded(value):
    """Its integers, its floating-point numbers and its bytes."""
    if isinstance(value, torch.Tensor):
        axes = zip(value.shape, value.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in axes) if value.numel() else 0
        memory = value.detach().as_strided([span], [1]).view(torch.uint8).numpy().tobytes()
        return [DTYPES.index(value.dtype), *value.shape, *value.stride()], [], memory
    if isinstance(value, torch.dtype):
        value = DTYPES.index(value)
    values = [] if value is None else value if isinstance(value, list | tuple) else [value]
    return [number for number in values if isinstance(number, int)], values, b""


def call(driver, name, *args):
    def receive():
        (length,) = array("q", driver.stdout.read(8))
        return driver.stdout.read(length)

    def receive_tensor():
        dtype, *shape = array("q", receive())
        memory, tensor = bytearray(receive()), torch.empty(shape, dtype=DTYPES[dtype])
        if memory:
            tensor.view(-1).copy_(torch.frombuffer(memory, dtype=tensor.dtype))
        return tensor

    head = [torch.get_num_threads(), len(args)], [], name.encode()
    for integers, numbers, memory in [head, *map(encoded, args)]:
        for part in (bytes(array("q", integers)), bytes(array("d", numbers)), memory):
            driver.stdin.write(bytes(array("q", [len(part)])) + part)
    driver.stdin.flush()
    if error := receive():
        raise ValueError(f"{name}: {error.decode()}")
    (count,) = array("q", receive())
    outputs = tuple(receive_tensor() for _ in range(count))
    return outputs[0] if count == 1 else outputs
