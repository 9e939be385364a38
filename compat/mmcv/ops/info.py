"""What mmcv's environment report prints. Compat links no CUDA code, so these describe torch."""

import re

import torch

__all__ = ["get_compiler_version", "get_compiling_cuda_version"]


def get_compiler_version() -> str:
    # Clang also reports the version of GCC that it imitates, and does so first.
    found = re.findall(r"- ((?:GCC|clang|MSVC) [\d.]+)", torch.__config__.show())
    return str(found[-1]) if found else "not available"


def get_compiling_cuda_version() -> str:
    return torch.version.cuda or torch.version.hip or "not available"
