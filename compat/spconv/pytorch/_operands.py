"""Checks that a layer was given sparse tensors."""

from collections.abc import Sequence

from torch import Tensor

from compat._base.errors import BadTypeError
from compat._shared.sparse_tensor import parts_on_one_grid
from compat.spconv.pytorch.core import SparseConvTensor


def check_sparse(caller: str, value: object) -> None:
    """Raise a `TypeError` that names `caller` unless `value` is a `SparseConvTensor`."""
    if not isinstance(value, SparseConvTensor):
        kind = type(value)
        raise BadTypeError(
            f"{caller} takes compat.spconv.pytorch.SparseConvTensor, "
            f"not {kind.__module__}.{kind.__qualname__}"
        )


def features_and_indices(
    caller: str, tensors: Sequence[SparseConvTensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the features and the indices of one or more tensors, which must share a grid."""
    for tensor in tensors:
        check_sparse(caller, tensor)
    return parts_on_one_grid(caller, tensors)
