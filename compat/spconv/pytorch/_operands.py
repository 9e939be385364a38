"""Checks that a layer was given sparse tensors."""

from collections.abc import Sequence

from torch import Tensor

from compat.spconv.pytorch.core import SparseConvTensor


def check_sparse(caller: str, value: object) -> None:
    """Raise a `TypeError` that names `caller` unless `value` is a `SparseConvTensor`."""
    if not isinstance(value, SparseConvTensor):
        kind = type(value)
        raise TypeError(
            f"{caller} takes compat's SparseConvTensor, not {kind.__module__}.{kind.__qualname__}"
        )


def features_and_indices(
    caller: str, tensors: Sequence[SparseConvTensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the features and the indices of one or more tensors, which must share a grid."""
    if not tensors:
        raise ValueError(f"{caller} needs at least one tensor")
    for tensor in tensors:
        check_sparse(caller, tensor)
    shapes, batch_sizes = zip(*[tensor._extent() for tensor in tensors], strict=True)
    for name, values in (("spatial_shape", shapes), ("batch_size", batch_sizes)):
        if len(set(values)) > 1:
            raise ValueError(f"{caller} needs tensors of one {name}, but got {list(values)}")
    return [tensor.features for tensor in tensors], [tensor.indices for tensor in tensors]
