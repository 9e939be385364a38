"""torch works out how to print a tensor in float64, so that has to happen on the host."""

from torch import _tensor_str

from .memory import is_npu


def patch():
    original = _tensor_str._tensor_str

    def values_as_text(tensor, indent):
        return original(tensor.cpu() if is_npu(tensor) else tensor, indent)

    _tensor_str._tensor_str = values_as_text
