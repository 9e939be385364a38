from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(
    __name__,
    "fused_compute_score_for_moe_aux_loss fused_moe_aux_loss fused_topk_with_score_function",
)
