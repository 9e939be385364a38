"""CARAFE's upsampling, with one product for each tap of the kernels."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import given, run
from compat.backends.onnx.image._maps import surrounded


@backend.kernel("carafe")
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    maps, rim = given(features), size // 2
    batch, channels, height, width = (maps.size(axis) for axis in range(4))
    runs, run_length = batch * groups, channels // groups
    padded = surrounded(maps, rim, rim, rim, rim)
    padded = padded.reshape(runs, run_length, 1, height + 2 * rim, width + 2 * rim)
    # Each of the scale x scale phases is a map of the input's size.
    taps = given(masks).reshape(runs, size**2, height, scale, width, scale)
    taps = taps.permute(1, 0, 3, 5, 2, 4).reshape(size**2, runs, 1, scale**2, height, width)
    first, *others = (
        padded[..., row : height + row, :][..., column : width + column] * taps[row * size + column]
        for row in range(size)
        for column in range(size)
    )
    phases = sum(others, first).reshape(batch, channels, scale, scale, height, width)
    output = phases.permute(0, 1, 4, 2, 5, 3).reshape(
        batch, channels, height * scale, width * scale
    )
    return run(output, (*features.shape[:2], *masks.shape[2:]), features.dtype)
