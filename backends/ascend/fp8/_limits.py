"""What the FP8 kernels need of the chip and of torch_npu."""

from collections.abc import Callable

from torch import Tensor

from compat._base.devices import product_of
from compat.backends import Limit
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend._libraries import missing_from_torch_npu


def _is_on_a_950(*tensors: Tensor) -> bool:
    return product_of(tensors[0].device) == "A5"


FP8_LIMITS = Limit("a 950 (other chips emulate FP8)", _is_on_a_950), NO_EMPTY_TENSOR


def declines_without_fp8_call(call: str, *keywords: str) -> Callable[..., tuple[str, ...]]:
    """Return the `declines` of a kernel that needs this call of torch_npu's, with these keywords.

    On another chip it gives no reason, since a newer torch_npu would not help there.
    """
    return lambda first, *_: missing_from_torch_npu(call, *keywords) if _is_on_a_950(first) else ()
