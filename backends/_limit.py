"""A condition on a kernel's arguments, stated once for dispatch and for the support table."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Limit:
    """Something that a kernel needs of a call. It declines a call for which this does not hold.

    `Limit("at most 1,024 channels", lambda x: x.shape[-1] <= 1024)` gives the reason "it needs at
    most 1,024 channels", and the same words in the support table.

    Args:
        text: What the kernel needs, in words that can follow "it needs".
        holds: Tells whether a call is within the limit. It is given those of the op's arguments
            that its parameters name. A lone `*tensors` is given every tensor among them.
        of: The names of the arguments to give to `holds`, with spaces between them, where its own
            parameters have other names.
    """

    text: str
    holds: Callable[..., object]
    _: KW_ONLY
    of: str = ""
