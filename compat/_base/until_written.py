"""Keeps what is derived from a tensor on an accelerator, so that the host waits for it once."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from compat._base.torch_private import write_count

_Derived = TypeVar("_Derived")


def kept_until_written(derive: Callable[[Tensor], _Derived]) -> Callable[[Tensor], _Derived]:
    """Keep a result until its argument is written to. It must not be a view of that argument."""
    results = WeakTensorKeyDictionary()

    @wraps(derive)
    def recall(table: Tensor) -> _Derived:
        # Torch does not count the writes to an inference tensor.
        if table.is_cpu or table.is_inference():
            return derive(table)
        result: _Derived
        writes, result = results.get(table, (None, None))
        if writes != write_count(table):
            with torch.inference_mode(False):  # Training may use it later.
                result = derive(table)
            results[table] = write_count(table), result
        return result

    return recall
