"""The attention masks of PSANet."""

from typing import cast

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair, check_choice
from compat._ops.image import rearrange
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._symbolics import one_node

__all__ = ["PSAMask", "PSAMaskFunction", "psa_mask"]

_TYPES = ("collect", "distribute")


@applied
def psa_mask(input: Tensor, psa_type: int, mask_size: IntOrPair) -> Tensor:
    """Spread each pixel's window of attention weights into a weight for every pixel of the map.

    Each pixel holds a window in its channels, row by row. The window is laid over the map with its
    entry `((rows - 1) // 2, (columns - 1) // 2)` on that pixel. What falls outside the map is
    dropped, and the places that it does not reach get 0.

    Args:
        input: `[batch, rows * columns, height, width]`. It gets a gradient.
        psa_type: 0 to collect, or 1 to distribute.
        mask_size: The window's `(rows, columns)`, or one number for both.

    Returns:
        `[batch, height * width, height, width]`. To collect, the last two axes are the pixel that
        owns the window, and the channels are the places that it covers, row by row. To distribute,
        the two change roles.
    """
    check_choice("psa_type", psa_type, (0, 1))
    return rearrange.psa_mask(input, mask_size, psa_type == 1)


class PSAMask(nn.Module):
    """A layer that spreads each pixel's window of attention weights over the map, by `psa_mask`.

    Args:
        psa_type: `"collect"` or `"distribute"`.
        mask_size: The window's `(rows, columns)`, or one number for both. The layer cannot be
            called while it is `None`.
    """

    def __init__(self, psa_type: str, mask_size: IntOrPair | None = None) -> None:
        super().__init__()
        check_choice("psa_type", psa_type, _TYPES)
        self.psa_type = psa_type
        self.psa_type_enum = _TYPES.index(psa_type)
        self.mask_size = mask_size

    def forward(self, input: Tensor) -> Tensor:
        """Return a weight for each pair of pixels, as `[batch, height * width, height, width]`.

        Args:
            input: Each pixel's window, `[batch, rows * columns, height, width]`.
        """
        return psa_mask(input, self.psa_type_enum, cast("IntOrPair", self.mask_size))

    def extra_repr(self) -> str:
        return f"psa_type={self.psa_type}, mask_size={self.mask_size}"


class PSAMaskFunction(Function):
    """The autograd function whose `apply` is `psa_mask`."""

    apply = staticmethod(psa_mask)
    symbolic = one_node("mmcv::MMCVPSAMask", psa_mask, "psa_type_i mask_size_ii")
