"""Leaves to our Triton kernels the calls on which a library's kernel needs costly corrections."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from compat.backends.upstream._mmcv_launch import on_a_gpu

_REASON = "its corrections take launches, copies or waits that triton does without"


def after_triton(
    calls: str = "a GPU's calls", holds: Callable[..., bool] | None = None, note: str = ""
) -> dict[str, Any]:
    """Return the arguments of `Backend.kernel` for a kernel that takes what Triton's does not.

    Args:
        calls: The calls that go to Triton first, as a plural noun. They are all on a GPU.
        holds: Tells whether a call is one of them. It is given the op's arguments.
        note: What else the support table should say of the kernel.
    """

    def gives_way(first: Tensor, *others: Any) -> Iterator[str]:
        if on_a_gpu(first) and (holds is None or holds(first, *others)):
            yield _REASON

    notes = filter(None, [f"`triton` comes first for {calls}", note])
    return {"gives_way": gives_way, "stands_by": True, "note": "; ".join(notes)}


def in_16_bits_after_triton() -> dict[str, Any]:
    """Return `after_triton` for a kernel whose only costly correction is a copy in float32."""
    return after_triton("a GPU's 16-bit calls", lambda first, *_: first.dtype.itemsize == 2)
