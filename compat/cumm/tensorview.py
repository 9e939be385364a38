"""cumm's array type, as far as spconv's voxel generators need it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Tensor", "from_numpy"]


class Tensor:
    """A wrapper of a NumPy array, which the generators in `spconv.utils` take and return.

    Args:
        array: The array to wrap. It is not copied.
    """

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        """The size of each axis, as a list."""
        return list(self._array.shape)

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the array."""
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        """Return the array itself, so that writing to it changes this tensor."""
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    """Wrap a NumPy array of any shape and dtype in a `Tensor` that shares its memory."""
    return Tensor(array)
