"""The answer of `Tensor.type()` where a program may expect either of two devices' names."""

import re

_DEVICE = re.compile(r"^torch\.(npu\.)?(?=\w+Tensor$)")


def as_on_cuda(name: str) -> str:
    """Return a name such as "torch.FloatTensor" or "torch.npu.FloatTensor" as a GPU has it."""
    return _DEVICE.sub("torch.cuda.", name)


class TypeName(str):
    """A tensor type's true name, which also equals the name that it would have on a GPU."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (str(self), as_on_cuda(self))

    def __ne__(self, other: object) -> bool:
        return not self == other
