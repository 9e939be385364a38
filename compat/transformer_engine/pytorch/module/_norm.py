"""The constructor that the top-level `LayerNorm` and `RMSNorm` share."""

from collections.abc import Iterable
from typing import Any

import torch

from compat.transformer_engine.pytorch.ops.basic._norm import Norm


class NormModule(Norm):
    """A norm op that also takes the older arguments of the top-level modules."""

    def __init__(
        self,
        normalized_shape: Iterable[int] | int | None = None,
        eps: float = 1e-5,
        sequence_parallel: bool | None = None,
        params_dtype: torch.dtype | None = None,
        zero_centered_gamma: bool = False,
        hidden_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        shape = hidden_size if normalized_shape is None else normalized_shape
        has_both = normalized_shape is not None and hidden_size is not None
        if shape is None or has_both:
            raise RuntimeError("give either normalized_shape or its old name, hidden_size")
        if params_dtype is not None:
            if "dtype" in kwargs:
                raise RuntimeError("give either dtype or its old name, params_dtype")
            kwargs["dtype"] = params_dtype
        super().__init__(shape, eps=eps, zero_centered_gamma=zero_centered_gamma, **kwargs)
        self.sequence_parallel = sequence_parallel
        if sequence_parallel is not None:
            for parameter in self.parameters():
                vars(parameter)["sequence_parallel"] = sequence_parallel

    def reset_parameters(self, defer_init: bool | None = None) -> None:
        """Make the scale 1 and any bias 0, moving parameters off the meta device first.

        Args:
            defer_init: Whether to do nothing instead.
        """
        if not defer_init:
            super().reset_parameters()
