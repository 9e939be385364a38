"""Kernels that are graphs of ONNX's standard operators, which dispatch picks during an export.

A kernel builds its graph with `_graph`, and returns what `run` gives. Under either of torch's
exporters, that puts the graph into the model. Under `use_backend("onnx")`, onnxruntime runs it.
"""

from importlib.util import find_spec

import torch

from compat.backends import Backend

_PACKAGES = ("onnx", "onnx_ir", "onnxruntime")


def _probe() -> str | None:
    missing = ", ".join(name for name in _PACKAGES if find_spec(name) is None)
    return f"it lacks {missing}; install compat's [onnx] extra" if missing else None


backend = Backend(
    "onnx",
    devices=[],
    forced_devices=["cpu"],
    probe=_probe,
    priority=10,
    dtypes=[torch.float16, torch.bfloat16, torch.float32],
    has_gradients=False,
    tested="exported by both of torch's exporters, and run in onnxruntime; never given to ATC",
)
