"""`Fp8Unpadding`, which undoes `Fp8Padding`."""

from torch import Tensor

from compat._ops.experts.padding import as_rows, resize_groups
from compat.transformer_engine.pytorch.module._alignment import Alignment

__all__ = ["Fp8Unpadding"]


class Fp8Unpadding(Alignment):
    """A layer that drops the rows which `Fp8Padding` appended.

    Args:
        num_gemms: The number of experts.
        align_size: The multiple to which the rows were padded, with the same default.
    """

    def forward(self, inp: Tensor, m_splits: list[int]) -> Tensor:
        """Keep each expert's first rows.

        Args:
            inp: The padded rows, `[padded rows, features]`.
            m_splits: Each expert's number of rows before they were padded.

        Returns:
            The rows without padding, `[rows, features]`, or `inp` itself if it has none.
        """
        sizes, padded = self._plain_and_padded(m_splits)
        rows = as_rows(inp, f"m_splits, once padded to multiples of {self.align_size},", padded)
        return inp if sizes == padded else resize_groups(rows, padded, sizes)
