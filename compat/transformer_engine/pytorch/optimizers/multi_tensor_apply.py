"""The caller of the functions that take lists of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from compat._ops.transformer.tensor_lists import local_part

__all__ = ["MultiTensorApply", "multi_tensor_applier"]


class MultiTensorApply:
    """An object that calls a function such as `multi_tensor_scale` on this rank's tensors.

    Args:
        chunk_size: The function's first argument, which only tunes the original's kernels.
    """

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def __call__(
        self,
        op: Callable[..., Any],
        noop_flag_buffer: Tensor,
        tensor_lists: Sequence[Sequence[Tensor]],
        *args: Any,
    ) -> Any:
        """Return `op(chunk_size, noop_flag_buffer, tensor_lists, *args)`, for lists of one size."""
        lengths = [len(tensors) for tensors in tensor_lists]
        if len(set(lengths)) > 1:
            raise RuntimeError(f"the tensor_lists must have one length, not {lengths}")
        local = [[local_part(tensor) for tensor in tensors] for tensors in tensor_lists]
        return op(self.chunk_size, noop_flag_buffer, local, *args)


multi_tensor_applier = MultiTensorApply(2048 * 32)
"""The `MultiTensorApply` that everyone uses."""
