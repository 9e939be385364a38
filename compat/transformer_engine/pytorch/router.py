"""Placeholders for the functions that route tokens among experts, which are not offered.

They are `fused_compute_score_for_moe_aux_loss`, `fused_moe_aux_loss` and
`fused_topk_with_score_function`. Each can be imported, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(
    __name__,
    "fused_compute_score_for_moe_aux_loss fused_moe_aux_loss fused_topk_with_score_function",
)
