from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.attention.rope import (
    RotaryPositionEmbedding,
    apply_rotary_pos_emb,
)

__all__ = ["RotaryPositionEmbedding", "apply_rotary_pos_emb"]
__getattr__ = missing_names(
    __name__, "DotProductAttention FusedMLAQUpProjRopeQuant InferenceParams MultiheadAttention"
)
