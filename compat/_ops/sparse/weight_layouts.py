"""Conversions of a sparse convolution's weight between the layouts of spconv's releases.

spconv 2 has `[out, *kernel, in]`, and spconv 1 has `[*kernel, in, out]`. A pointwise layer of
spconv 2 reads its weight's memory as `[in, out]`, so its weight is reshaped and not permuted.
"""

from torch import Tensor

from compat._base.exporting import moved_axis
from compat._base.padding import pad
from compat._ops._checks.settings import check_choice


def from_saved_layout(weight: Tensor, layout: str, pointwise: bool) -> Tensor:
    """Return spconv 2's weight. In `layout`, K is the output, C the input and RS the kernel."""
    check_choice("SPCONV_SAVED_WEIGHT_LAYOUT", layout, ("KRSC", "RSKC", "RSCK"))
    if layout == "KRSC":
        return weight
    moved = weight.movedim(layout.index("K") - len(layout), 0)
    return weight.reshape(moved.shape) if pointwise else moved


def to_first_layout(weight: Tensor, pointwise: bool) -> Tensor:
    """Return spconv 1's weight for one of spconv 2."""
    moved = moved_axis(weight, 0, -1)
    return weight.reshape(moved.shape) if pointwise else moved


def centred_weight(weight: Tensor, inverse: bool) -> Tensor:
    """Return a submanifold's `[*kernel, in, out]` weight for its `odd_window`, with zeros added.

    The `inverse` of a submanifold layer is one too, whose taps are mirrored.
    """
    kernel = weight.shape[:-2]
    if any(taps % 2 == 0 for taps in kernel):
        ends = [side for taps in reversed(kernel) for side in (0, 1 - taps % 2)]
        weight = pad(weight, [0, 0, 0, 0, *ends])
    return weight.flip(tuple(range(len(kernel)))) if inverse else weight
