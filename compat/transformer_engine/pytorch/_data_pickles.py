"""Reads pickles of plain data and float32 tensors, so that a checkpoint can run no code."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def load_data(data: bytes) -> Any:
    """Return what was pickled, with an empty placeholder for any other object, such as a recipe."""
    return _DataOnly(io.BytesIO(data)).load()


class _Unread:
    def __setstate__(self, state: object) -> None:
        pass


# Unlike Python's own, the C unpickler fills gigabytes if damage makes an index in its memo large.
class _DataOnly(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _TENSOR_PARTS.get(name, _Unread)

    def persistent_load(self, reference: Any) -> Any:
        return reference


def _storage_values(data: bytes) -> Tensor:
    """Read a pickled storage, which torch 2.16's `load` refuses under `weights_only`.

    It is five pickles, of which the fourth describes the storage, then the count in 8 bytes, and
    then the values.
    """
    file = io.BytesIO(data)
    headers = [_DataOnly(file).load() for _ in range(5)]
    _, dtype, _, _, count, *_ = headers[3]
    file.seek(8, io.SEEK_CUR)
    return torch.frombuffer(bytearray(file.read()), dtype=dtype, count=count)


def _tensor(
    values: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int], *_: object
) -> Tensor:
    return values.as_strided(shape, strides, offset)


_TENSOR_PARTS = {
    "_rebuild_tensor_v2": _tensor,
    "_load_from_bytes": _storage_values,
    "safe_load_from_bytes": _storage_values,  # Megatron 0.21 puts it in the place of torch's.
    "FloatStorage": torch.float32,
    "OrderedDict": OrderedDict,
}
