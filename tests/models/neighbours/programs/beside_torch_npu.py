"""A ported program, whose libraries load after its `import torch_npu` and must find no NPU."""

import importlib

import torch
import torch_npu

import compat

assert torch.npu.is_available()
PROBES = {
    "transformers.utils": "is_torch_npu_available",
    "accelerate.utils": "is_npu_available",
    "diffusers.utils": "is_torch_npu_available",
    "mmengine.device": "is_npu_available",
}
fooled = [name for name, probe in PROBES.items() if getattr(importlib.import_module(name), probe)()]
with compat.trace() as trace:
    torch_npu.npu_swiglu(torch.ones(1, 2).npu())
assert compat.device().type == "cpu"
assert trace.calls[0].backend != "ascend"
print("fooled:", fooled)
