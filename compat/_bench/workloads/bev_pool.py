"""BEV pooling of six cameras that look round a car, at the sizes of BEVDet's configs."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import compat
from compat._bench.cases import Contest, Options, Plan
from compat.mx_driving import bev_pool_v2

CAMERAS, CHANNELS = 6, 80
_NEAREST, _FURTHEST, _REACH, _LOWEST, _HIGHEST = 1, 60, 51.2, -5, 3  # In metres.
_HALF_VIEW = 0.7  # The tangent of half a camera's horizontal angle.

_Pool = Callable[[Tensor, Tensor], Tensor]


class _Model(NamedTuple):
    name: str
    depths: int
    height: int
    width: int
    side: int


_MODELS = [_Model("BEVDet-R50", 59, 16, 44, 128), _Model("BEVDet4D-Base", 118, 32, 88, 256)]


def bench(options: Options) -> Iterator[Plan]:
    """Yield contests of version 2 against multiplying out the frustum, and `index_add`."""
    for model in _MODELS:
        for passes, run in (("forward", _forward), ("forward and backward", _both_passes)):
            frustum = f"{CAMERAS} x {model.depths} x {model.height} x {model.width}"
            title = f"bev_pool_v2, {model.name}, {frustum} points of {CHANNELS}, {passes}"
            yield Plan(title, partial(_contest, title, model, run))


def _contest(title: str, model: _Model, run: Callable[..., object]) -> Contest:
    device, generator = compat.device(), torch.Generator().manual_seed(0)
    image, count = (model.height, model.width), model.side**2
    depth = torch.randn(1, CAMERAS, model.depths, *image, generator=generator).softmax(2)
    feat = torch.randn(1, CAMERAS, *image, CHANNELS, generator=generator)
    cells = _cells(model)
    *ranks, starts, lengths = [table.int().to(device) for table in _tables(cells, model)]
    shape, cells = (1, 1, model.side, model.side, CHANNELS), cells.to(device)

    def ours(depth: Tensor, feat: Tensor) -> Tensor:
        ranks_depth, ranks_feat, ranks_bev = ranks
        return bev_pool_v2(depth, feat, ranks_depth, ranks_feat, ranks_bev, shape, starts, lengths)

    def in_torch(depth: Tensor, feat: Tensor) -> Tensor:
        # The points outside the grid go to a spare cell, which is quicker than picking the others.
        product = (depth[..., None] * feat[:, :, None]).view(-1, CHANNELS)
        sums = product.new_zeros(count + 1, CHANNELS).index_add_(0, cells, product)
        return sums[:count].view(shape).permute(0, 4, 1, 2, 3).contiguous()

    factors = depth.to(device), feat.to(device)
    peers = {"product and index_add": partial(run, in_torch, *factors)}
    return Contest(title, partial(run, ours, *factors), peers, threads=2)


def _cells(model: _Model) -> Tensor:
    """Return each point's flat cell, or the number of cells for a point outside the grid."""
    heading = torch.arange(CAMERAS).view(-1, 1, 1, 1) * (2 * math.pi / CAMERAS)
    ahead = torch.linspace(_NEAREST, _FURTHEST, model.depths).view(-1, 1, 1)
    half_height = _HALF_VIEW * model.height / model.width
    up = ahead * torch.linspace(half_height, -half_height, model.height).view(-1, 1)
    aside = ahead * torch.linspace(-_HALF_VIEW, _HALF_VIEW, model.width)
    x = ahead * heading.cos() - aside * heading.sin()
    y = ahead * heading.sin() + aside * heading.cos()
    column, row = [((each + _REACH) / (2 * _REACH) * model.side).floor().long() for each in (x, y)]
    inside = (torch.minimum(row, column) >= 0) & (torch.maximum(row, column) < model.side)
    inside = inside & (up > _LOWEST) & (up < _HIGHEST)
    return torch.where(inside, row * model.side + column, model.side**2).flatten()


def _tables(cells: Tensor, model: _Model) -> list[Tensor]:
    """Return the three ranks, sorted by cell, and their intervals' starts and lengths."""
    points, area = (cells < model.side**2).nonzero()[:, 0], model.height * model.width
    ranks_bev, order = cells[points].sort(stable=True)
    points = points[order]
    pixels = points // (model.depths * area) * area + points % area
    lengths = torch.unique_consecutive(ranks_bev, return_counts=True)[1]
    return [points, pixels, ranks_bev, lengths.cumsum(0) - lengths, lengths]


def _forward(pool: _Pool, depth: Tensor, feat: Tensor) -> Tensor:
    return pool(depth, feat)


def _both_passes(pool: _Pool, depth: Tensor, feat: Tensor) -> tuple[Tensor, ...]:
    leaves = depth.detach().requires_grad_(), feat.detach().requires_grad_()
    pooled = pool(*leaves)
    return torch.autograd.grad(pooled, leaves, pooled.detach())
