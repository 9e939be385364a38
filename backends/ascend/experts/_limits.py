"""What all the kernels of experts need of the chip."""

from torch import Tensor

from compat._base.devices import product_of
from compat.backends import Limit


def _is_recent(*tensors: Tensor) -> bool:
    return product_of(tensors[0].device) is not None


RECENT_CHIP = Limit("an A2, an A3 or a 950", _is_recent)
