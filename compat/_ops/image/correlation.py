"""The cost volume of optical flow."""

from torch import Tensor

from compat._ops._checks.limits import MAX_DISPLACEMENT, check_values
from compat._ops._checks.settings import IntOrPair, int_pair, whole_number
from compat._ops._checks.tensors import check_floats, check_maps, check_same_device
from compat.dispatch import Form, Op, Samples, Work, product

_SAMPLES: Samples = {
    "plain": lambda draw: (draw.normal(2, 3, 4, 5), draw.normal(2, 3, 4, 5), 1, 1, 1, 0, 1, 1),
    "empty": lambda draw: (draw.normal(0, 3, 2, 2), draw.normal(0, 3, 2, 2), 1, 0, 1, 0, 1, 1),
    "windows": lambda draw: (draw.normal(1, 2, 5, 6).mT, draw.normal(1, 2, 6, 5), 2, 1, 2, 1, 2, 2),
}
_correlation = Op[Tensor](
    "correlation",
    Form(
        "first[batch Channels height width] second[batch Channels height width] "
        "-> [batch Down Across tall wide]",
        cut="batch",
        products="batch Channels Down Across tall wide",
    ),
)


def _work(first: Tensor, second: Tensor, size: tuple[int, int], result: Tensor) -> Work:
    return product(result.numel() * first.shape[1] * size[0] * size[1], [first], [second])


@_correlation.define(_SAMPLES, work=_work)
def correlation(
    first: Tensor,
    second: Tensor,
    kernel_size: IntOrPair,
    reach: int,
    stride: IntOrPair,
    padding: IntOrPair,
    dilation: IntOrPair,
    dilation_patch: IntOrPair,
) -> Tensor:
    """Return the sum of products of each window of `first` with displaced ones of `second`.

    Both are `[batch, channels, height, width]`, with zeros around them, and the sum covers the
    channels too. `kernel_size`, `stride`, `padding` and `dilation` place the windows as in a
    convolution. Along each axis, `second` is displaced by `-reach` to `reach` steps of
    `dilation_patch` pixels.

    Returns:
        `[batch, dy, dx, out height, out width]` in `first`'s dtype, where `dy` and `dx` each have
        `2 * reach + 1` places.
    """
    check_maps("input1", first)
    check_floats("input2", second, *first.shape)
    check_same_device(input1=first, input2=second)
    whole_number("max_displacement", reach, 0, MAX_DISPLACEMENT)
    size, pads = int_pair("kernel_size", kernel_size), int_pair("padding", padding, 0)
    steps, gaps = int_pair("stride", stride), int_pair("dilation", dilation)
    if any(first.shape[2 + i] + 2 * pads[i] <= gaps[i] * (size[i] - 1) for i in range(2)):
        raise ValueError(f"input1 {list(first.shape)} is smaller than the kernel, even when padded")
    jumps = int_pair("dilation_patch", dilation_patch)
    padded = [first.shape[2 + i] + 2 * pads[i] for i in range(2)]
    check_values("the cost volume", first.shape[0], 2 * reach + 1, 2 * reach + 1, *padded)
    reached = [first.shape[2 + i] + 2 * reach * jumps[i] for i in range(2)]
    check_values("input2 with its displacements", *first.shape[:2], *reached)
    return _correlation.dispatch(first, second, size, reach, steps, pads, gaps, jumps)
