"""A map from integer keys to numbers, kept sorted so that any device can search it."""

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_same_device, check_shape

_INTEGERS = (torch.int32, torch.int64)


class KeyTable:
    """Distinct `keys` in rising order, and their `values`. Of equal keys in a call, the last wins.

    Only `insert` waits for the device, once.
    """

    def __init__(
        self, device: torch.device | str, key_dtype: torch.dtype, value_dtype: torch.dtype
    ) -> None:
        check_choice("key_dtype", key_dtype, _INTEGERS)
        check_choice("value_dtype", value_dtype, (*_INTEGERS, torch.float32, torch.float64))
        self.keys = torch.empty(0, dtype=key_dtype, device=device)
        self.values = torch.empty(0, dtype=value_dtype, device=device)

    def insert(self, keys: Tensor, values: Tensor | None) -> None:
        """Give the keys these values, or zeros."""
        values = self._checked_values(keys, values)
        keys, order = torch.cat([self.keys, keys]).sort(stable=True)
        is_last = torch.ones_like(keys, dtype=torch.bool)
        is_last[:-1] = keys[:-1] != keys[1:]
        kept = is_last.nonzero()[:, 0]
        self.keys = keys[kept]
        self.values = torch.cat([self.values, values.detach()])[order[kept]]

    def query(self, keys: Tensor, out: Tensor | None) -> tuple[Tensor, Tensor]:
        """Write the values of known keys into `out`, or zeros, and flag the other keys."""
        out = self._checked_values(keys, out)
        places, missing = self._find(keys)
        if len(self.keys):
            out.copy_(torch.where(missing, out, self.values[places]))
        return out, missing

    def update(self, keys: Tensor, values: Tensor) -> Tensor:
        """Give known keys these values, and flag the other keys with a uint8 of 1."""
        values = self._checked_values(keys, values)
        _, missing = self._find(keys)
        if len(keys):
            # Searching from the table's side gives each key one writer.
            ranked, order = keys.sort(stable=True)
            places = (torch.searchsorted(ranked, self.keys, right=True) - 1).clamp(min=0)
            given = values.detach()[order[places]]
            self.values = torch.where(ranked[places] == self.keys, given, self.values)
        return missing.to(torch.uint8)

    def number_in_order(self) -> None:
        """Give each key its place among the keys as its value."""
        if self.values.dtype not in _INTEGERS:
            raise TypeError(f"numbering the keys needs integer values, not {self.values.dtype}")
        self.values = torch.arange(len(self.keys), dtype=self.values.dtype, device=self.keys.device)

    def _find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Return a place in the table for each key, and whether the key is missing there."""
        places = torch.searchsorted(self.keys[:-1], keys.contiguous())
        if len(self.keys) == 0:
            return places, torch.ones_like(keys, dtype=torch.bool)
        return places, self.keys[places] != keys

    def _checked_values(self, keys: Tensor, values: Tensor | None) -> Tensor:
        check_shape("keys", keys, "keys")
        values = self.values.new_zeros(len(keys)) if values is None else values
        check_shape("values", values, len(keys))
        for name, given, own in (("keys", keys, self.keys), ("values", values, self.values)):
            if given.dtype != own.dtype:
                raise TypeError(f"{name} must have the table's {own.dtype}, not {given.dtype}")
        check_same_device(table=self.keys, keys=keys, values=values)
        return values
