"""Attention, its key-value cache, and rotary position embedding.

`FusedMLAQUpProjRopeQuant` is not offered, and is a placeholder.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.attention.dot_product_attention import DotProductAttention
from compat.transformer_engine.pytorch.attention.inference import InferenceParams
from compat.transformer_engine.pytorch.attention.multi_head_attention import MultiheadAttention
from compat.transformer_engine.pytorch.attention.rope import (
    RotaryPositionEmbedding,
    apply_rotary_pos_emb,
)

__all__ = [
    "DotProductAttention",
    "InferenceParams",
    "MultiheadAttention",
    "RotaryPositionEmbedding",
    "apply_rotary_pos_emb",
]
__getattr__ = missing_names(__name__, "FusedMLAQUpProjRopeQuant")
