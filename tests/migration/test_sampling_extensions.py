"""Projects that build Sparse4D's and MapTR's extensions are scanned, migrated and run unbuilt."""

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
setup(ext_modules=[CUDAExtension("{}", sources=["src/kernel.cu"])])
"""
PROJECT = {
    "plugin/__init__.py": "",
    "plugin/ops/__init__.py": "from . import deformable_aggregation_ext as aggregation",
    "plugin/ops/setup.py": SETUP.format("deformable_aggregation_ext"),
    "plugin/ops/src/kernel.cu": "",
    "plugin/geometric_kernel_attn/setup.py": SETUP.format("GeometricKernelAttention"),
    "plugin/geometric_kernel_attn/src/kernel.cu": "",
    "train.py": """
        import torch
        import GeometricKernelAttention as attention
        from plugin.ops import aggregation

        rows, one = torch.tensor([4.0, 8.0]).cuda(), torch.ones(1, 1, 1, 1, 1).cuda()
        shapes, starts = torch.tensor([[1, 2]]).cuda(), torch.tensor([0]).cuda()
        centre = torch.full((1, 1, 1, 1, 2), 0.5).cuda()
        inputs = rows.view(1, 2, 1), shapes[None].int(), starts[None].int(), centre, one[None]
        print(aggregation.deformable_aggregation_forward(*inputs).item())
        inputs = rows.view(1, 2, 1, 1), shapes, starts, (centre * 10).long()[None], one
        print(attention.geometric_kernel_attn_cuda_forward(*inputs, 64).item())
    """,
}


def test_neither_extension_blocks_or_needs_a_rewrite(project, command, python):
    root = project(PROJECT)
    before = (root / "train.py").read_text()
    status, report, _ = command("scan", ".", "--check")
    assert status == 0, report
    assert command("migrate", ".", "--write")[0] == 0
    assert (root / "train.py").read_text() == before
    assert python("-m", "compat", "run", "--device", "cpu", "train.py").stdout == "6.0\n8.0\n"
