"""The `torch.ops.npu` calls. Importing a module here defines its ops."""

from . import (
    activations,
    attention,
    experts,
    matmul_add,
    norm,
    quant_matmul,
    quantize,
    roi_align,
    rotary,
)
from .define import SCHEMAS

__all__ = [
    "SCHEMAS",
    "activations",
    "attention",
    "experts",
    "matmul_add",
    "norm",
    "quant_matmul",
    "quantize",
    "roi_align",
    "rotary",
]
