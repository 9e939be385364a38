"""Rotary position embedding, which is all that compat offers of this package.

`DotProductAttention`, `FusedMLAQUpProjRopeQuant`, `InferenceParams` and `MultiheadAttention` are
not offered, and are placeholders.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.attention.rope import (
    RotaryPositionEmbedding,
    apply_rotary_pos_emb,
)

__all__ = ["RotaryPositionEmbedding", "apply_rotary_pos_emb"]
__getattr__ = missing_names(
    __name__, "DotProductAttention FusedMLAQUpProjRopeQuant InferenceParams MultiheadAttention"
)
