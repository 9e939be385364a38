"""The attention masks of PSANet."""

from typing import cast

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair, check_choice
from compat._ops.image import rearrange
from compat.mmcv.ops._function import Function

__all__ = ["PSAMask", "PSAMaskFunction", "psa_mask"]

_TYPES = ("collect", "distribute")


def psa_mask(input: Tensor, psa_type: int, mask_size: IntOrPair) -> Tensor:
    """`psa_type` is 0 to collect, and 1 to distribute."""
    check_choice("psa_type", psa_type, (0, 1))
    return rearrange.psa_mask(input, mask_size, psa_type == 1)


class PSAMask(nn.Module):
    """Turns each pixel's window of weights into a weight for every pixel of the map."""

    def __init__(self, psa_type: str, mask_size: IntOrPair | None = None) -> None:
        super().__init__()
        check_choice("psa_type", psa_type, _TYPES)
        self.psa_type = psa_type
        self.psa_type_enum = _TYPES.index(psa_type)
        self.mask_size = mask_size

    def forward(self, input: Tensor) -> Tensor:
        return psa_mask(input, self.psa_type_enum, cast("IntOrPair", self.mask_size))

    def extra_repr(self) -> str:
        return f"psa_type={self.psa_type}, mask_size={self.mask_size}"


class PSAMaskFunction(Function):
    apply = staticmethod(psa_mask)
