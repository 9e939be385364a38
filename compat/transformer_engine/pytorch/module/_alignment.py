"""What `Fp8Padding` and `Fp8Unpadding` share."""

from torch import nn

from compat._ops._checks.settings import whole_number
from compat._ops.experts.padding import Splits, read_splits, rounded_up
from compat.transformer_engine.pytorch.quantization import (
    FP8GlobalStateManager,
    get_align_size_for_quantization,
)


class Alignment(nn.Module):
    """A layer that knows to which multiple each expert's rows are padded."""

    def __init__(self, num_gemms: int, align_size: int | None = None) -> None:
        super().__init__()
        self.num_gemms = whole_number("num_gemms", num_gemms)
        self.align_size = None if align_size is None else whole_number("align_size", align_size)

    def _plain_and_padded(self, m_splits: Splits) -> tuple[list[int], list[int]]:
        if self.align_size is None:
            recipe = FP8GlobalStateManager.get_fp8_recipe()
            self.align_size = get_align_size_for_quantization(recipe)
        sizes = read_splits("m_splits", m_splits, self.num_gemms)
        return sizes, rounded_up(sizes, self.align_size)
