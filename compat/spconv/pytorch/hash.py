"""A table that maps integer keys to numbers, many at a time."""

import torch
from torch import Tensor

from compat._ops.sparse.key_table import KeyTable

__all__ = ["HashTable"]


class HashTable:
    """A map from integer keys to numbers, on any device.

    Keys and values are tensors `[keys]` of the table's dtypes, on its device. Of equal keys in one
    call the last counts. No gradient flows. Each insertion sorts the table, so insert many at once.

    Args:
        device: Where the table lies.
        key_dtype: int32 or int64.
        value_dtype: int32, int64, float32 or float64.
        max_size: Accepted and ignored, since the table grows as needed.
    """

    def __init__(
        self,
        device: torch.device,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        max_size: int = -1,
    ) -> None:
        self._table = KeyTable(device, key_dtype, value_dtype)
        self.is_cpu = self._table.keys.is_cpu
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self.key_itemsize, self.value_itemsize = key_dtype.itemsize, value_dtype.itemsize

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Give each key its value, or 0 without `values`, in place of any that it had."""
        self._table.insert(keys, values)

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Look up keys.

        Args:
            keys: The keys to find.
            values: The tensor to write the values into, or `None` for a new one of zeros.

        Returns:
            values: That tensor, which is unchanged where a key is missing.
            is_empty: Boolean flags of the missing keys.
        """
        return self._table.query(keys, values)

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Give values to those keys that the table has, and return uint8 flags of the others."""
        return self._table.update(keys, values)

    def assign_arange_(self) -> Tensor:
        """Give each key its place in `items` as its value, and return their count as `[1]`."""
        self._table.number_in_order()
        return self._count(self._table.keys)

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """Return the keys in rising order, their values, and their count as `[1]`.

        Args:
            max_size: The most to return, or -1 for all.
        """
        first = slice(None if max_size < 0 else max_size)
        keys, values = self._table.keys[first].clone(), self._table.values[first].clone()
        return keys, values, self._count(keys)

    def _count(self, keys: Tensor) -> Tensor:
        return keys.new_full((1,), len(keys), dtype=torch.int64 if self.is_cpu else None)
