"""`Fp8Padding`, which pads each expert's rows before a `GroupedLinear`."""

from torch import Tensor

from compat._ops.experts.padding import as_rows, resize_groups
from compat.transformer_engine.pytorch.module._alignment import Alignment

__all__ = ["Fp8Padding"]


class Fp8Padding(Alignment):
    """A layer that appends zeros to each expert's rows, up to a multiple of `align_size`.

    compat's `GroupedLinear` takes any number of rows, so only portable code needs this.

    Args:
        num_gemms: The number of experts.
        align_size: The multiple. By default the recipe of the first call sets it, to 32 for MXFP8
            and otherwise to 16.
    """

    def forward(self, inp: Tensor, m_splits: list[int]) -> tuple[Tensor, list[int]]:
        """Pad each expert's rows.

        Args:
            inp: The input, `[rows, features]`, with all of one expert's rows before the next's.
            m_splits: Each expert's number of rows.

        Returns:
            The padded rows, `[padded rows, features]`, and each expert's number of them. If no
                expert needs padding, the first is `inp` itself.
        """
        sizes, padded = self._plain_and_padded(m_splits)
        rows = as_rows(inp, "m_splits", sizes)
        return (inp if sizes == padded else resize_groups(rows, sizes, padded)), padded
