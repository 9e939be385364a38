import torch
from torch import Tensor

from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels

_VALUES = 2**24  # Sampled at a time.


@backend.kernel("deform_conv")
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    batch, channels, height, width = x.shape
    outputs, depth, *kernel = weight.shape
    taps, sites = kernel[0] * kernel[1], (batch, *offset.shape[2:])
    pixels = Pixels(x.reshape(batch * deform_groups, channels // deform_groups, height, width))
    wide = pixels.rows.dtype

    def count(length: int) -> Tensor:
        return torch.arange(length, device=x.device)

    def by_site(values: Tensor) -> Tensor:
        """`[batch, deform groups, *kernel, rows, columns]` as `[sites, taps, deform groups]`."""
        values = values.expand(batch, deform_groups, *kernel, *sites[1:])
        return values.permute(0, 4, 5, 2, 3, 1).reshape(-1, taps, deform_groups)

    rows, columns = (
        (count(kernel[axis]) * dilation[axis] - padding[axis])[:, None]
        + count(sites[1 + axis]) * stride[axis]
        for axis in (0, 1)
    )
    dy, dx = offset.to(wide).unflatten(1, (deform_groups, *kernel, 2)).unbind(4)
    lists = [
        count(batch * deform_groups).view(batch, deform_groups, 1, 1, 1, 1),
        dy + rows[:, None, :, None],
        dx + columns[:, None],
    ]
    if mask is not None:
        lists.append(mask.to(wide).unflatten(1, (deform_groups, *kernel)))
    matrices = weight.to(wide).permute(0, 2, 3, 1).reshape(groups, outputs // groups, taps * depth)

    chunks, length = [], max(1, _VALUES // (taps * max(channels, 16 * deform_groups)))
    for images, ys, xs, *scale in zip(*[by_site(v).split(length) for v in lists], strict=True):
        values = pixels.sample(images, ys, xs, False, *scale).view(len(ys), taps, groups, depth)
        values = values.permute(2, 0, 1, 3).flatten(2)
        chunks.append(torch.bmm(matrices, values.transpose(1, 2)).flatten(0, 1))
    result = torch.cat(chunks, 1)
    if bias is not None:
        result = result + bias.to(wide)[:, None]
    return result.view(outputs, *sites).transpose(0, 1).contiguous().to(dtype)
