"""Compiles the launches in the JSON on stdin for one GPU, which need not be here.

It runs in a process of its own, since an interpreted Triton cannot compile. Triton's own launcher
derives each signature, and stops before it would load the result.
"""

import json
import pkgutil
import sys
from importlib import import_module

import torch
import triton
from triton.backends.compiler import GPUTarget

from compat.backends.triton import _jit
from compat.backends.triton._launch import find_kernel


class AbsentGpu:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def kernel_names():
    prefix = f"{_jit.__name__}."
    for found in pkgutil.walk_packages(_jit.__path__, prefix):
        for name, value in vars(import_module(found.name)).items():
            if isinstance(value, triton.JITFunction) and not name.startswith("_"):
                yield f"{found.name.removeprefix(prefix)}.{name}"


def argument(value):
    if isinstance(value, dict):
        return torch.empty(16, dtype=getattr(torch, value["dtype"]))[value["offset"] :]
    return value


def main():
    triton.runtime.driver.set_active(AbsentGpu(int(sys.argv[1])))
    compiled = []
    for name, args, options in json.load(sys.stdin):
        kernel = find_kernel(name).run(*map(argument, args), grid=(1,), warmup=True, **options)
        assert kernel.asm["cubin"]
        compiled.append({"name": name, "shared": kernel.metadata.shared, "ptx": kernel.asm["ptx"]})
    json.dump({"kernels": list(kernel_names()), "compiled": compiled}, sys.stdout)


if __name__ == "__main__":
    main()
