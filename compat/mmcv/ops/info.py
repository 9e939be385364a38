"""The versions that mmcv's environment report prints.

compat links no CUDA code, so these describe the build of torch.
"""

import re

import torch

__all__ = ["get_compiler_version", "get_compiling_cuda_version"]


def get_compiler_version() -> str:
    """Return the compiler that built torch, such as `"GCC 13.3"`, or else `"not available"`."""
    # Clang also reports the version of GCC that it imitates, and does so first.
    found = re.findall(r"- ((?:GCC|clang|MSVC) [\d.]+)", torch.__config__.show())
    return str(found[-1]) if found else "not available"


def get_compiling_cuda_version() -> str:
    """Return the version of CUDA or HIP that torch was built for, or else `"not available"`."""
    return torch.version.cuda or torch.version.hip or "not available"
