"""cumm's array type, as far as spconv's voxel generators need it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from compat.cumm.tensorview import gemm
from compat.dispatch import device

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Tensor", "from_numpy", "gemm"]


class Tensor:
    """A wrapper of an array, which the generators in `spconv.utils` take and return.

    Args:
        array: The NumPy array or torch tensor to wrap. It is not copied.
    """

    def __init__(self, array: NDArray[Any] | torch.Tensor) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        """The size of each axis, as a list."""
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._array.ndim

    def dim(self, axis: int) -> int:
        """Return the size of one axis."""
        return self.shape[axis]

    def cuda(self) -> Tensor:
        """Return a copy on `compat.device()`, which is the CPU where there is no accelerator."""
        return Tensor(_as_torch(self).to(device(), copy=True))

    def cpu(self) -> Tensor:
        """Return a copy on the host."""
        return Tensor(self.numpy())

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the array, on the host."""
        if isinstance(self._array, torch.Tensor):
            # NumPy makes the copy, since torch's threads hang in a forked process.
            return self._array.numpy(force=True).copy()
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        """Return the array itself, which must be on the host. Writing to it changes this tensor."""
        if isinstance(self._array, torch.Tensor):
            return self._array.detach().numpy()
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    """Wrap a NumPy array of any shape and dtype in a `Tensor` that shares its memory."""
    return Tensor(array)


def _as_torch(array: Any) -> torch.Tensor:
    """Return a NumPy array, or a tensor of this module or of the real cumm, as a torch tensor."""
    import numpy as np  # spconv's layers work without it.

    if isinstance(array, Tensor):
        array = array._array
    elif hasattr(array, "numpy_view"):
        array = array.numpy_view() if array.device == -1 else array.cpu().numpy()
    if isinstance(array, torch.Tensor):
        return array
    # Torch cannot share a read-only or reversed array.
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
