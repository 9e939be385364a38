"""The sampling ops of Sparse4D v3 and MapTR, at the sizes of their ResNet-50 configs.

Each competes with the way in which its project computes it without the compiled extension.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

import compat
from compat._bench.cases import Contest, Options
from compat._bench.workloads.attention import make_step
from compat.mx_driving import deformable_aggregation, geometric_kernel_attention

CAMERAS, CHANNELS = 6, 256
# Sparse4D, on images of 256 by 704 pixels.
LEVELS, ANCHORS, POINTS, GROUPS = [(64, 176), (32, 88), (16, 44), (8, 22)], 900, 13, 8
# MapTR, on images of 480 by 800. A camera sees about a third of its 20,000 cells.
MAP, QUERIES, HEADS, WINDOW = (15, 25), 7_000, 4, (3, 5)
_RANGE_IN_METRES, _FOCAL_LENGTH_IN_PIXELS = 55, 550

_Way = tuple[Callable[..., Tensor], list[Tensor]]


def bench(options: Options) -> Iterator[Contest]:
    """Yield each op's contests, forward and with backward."""
    yield from _contests(f"Deformable aggregation, {ANCHORS} anchors", *aggregation())
    title = f"Geometric kernel attention, {CAMERAS} x {QUERIES:,} queries"
    yield from _contests(title, *kernel_attention())


def _contests(title: str, ours: _Way, plain: _Way) -> Iterator[Contest]:
    ways = [(call, [t.to(compat.device()) for t in inputs]) for call, inputs in (ours, plain)]
    for train, passes in ((False, "forward"), (True, "forward and backward")):
        step, plain_step = (make_step(call, inputs, train) for call, inputs in ways)
        yield Contest(f"{title}, {passes}", step, {"plain torch": plain_step}, threads=2)


def aggregation() -> tuple[_Way, _Way]:
    """Return our op and the plain formula, each with the same seeded inputs in its own layout."""
    generator = torch.Generator().manual_seed(0)
    maps = [torch.randn(CAMERAS, CHANNELS, *level, generator=generator) for level in LEVELS]
    locations = _seen_from_a_car(generator)
    weights = torch.randn(ANCHORS, POINTS * CAMERAS * len(LEVELS), GROUPS, generator=generator)
    weights = weights.softmax(1).view(ANCHORS, POINTS, CAMERAS, len(LEVELS), GROUPS)

    features = torch.cat([each.flatten(2) for each in maps], 2).mT.flatten(0, 1)
    shapes = torch.tensor([LEVELS] * CAMERAS)
    sizes = shapes.prod(2)
    starts = sizes.flatten().cumsum(0).view_as(sizes) - sizes
    ours = [features[None], shapes, starts, locations[None], weights[None]]
    by_camera = locations.permute(2, 0, 1, 3), weights.permute(0, 2, 3, 1, 4)
    plain = [*[each.contiguous() for each in by_camera], *maps]
    return (deformable_aggregation, ours), (_by_grid_sample, plain)


def _seen_from_a_car(generator: torch.Generator) -> Tensor:
    """Return `[anchors, points, cameras, 2]`: points of boxes, seen by a ring of cameras."""
    radii, bearings = torch.rand(2, ANCHORS, 1, generator=generator)
    centres = torch.polar(radii.sqrt() * _RANGE_IN_METRES, bearings * math.tau)
    along, across, up = torch.randn(3, ANCHORS, POINTS, generator=generator)
    turns = torch.polar(torch.ones(CAMERAS), torch.arange(CAMERAS) * math.tau / CAMERAS)
    ground = (centres + torch.complex(along, across))[..., None] * turns
    sideways = torch.stack([ground.imag, (0.5 - up / 2)[..., None].expand(ground.shape)], 3)
    pixels = sideways / ground.real.clamp(min=1e-5)[..., None] * _FOCAL_LENGTH_IN_PIXELS
    return pixels / torch.tensor([704, 256]) + 0.5


def _by_grid_sample(locations: Tensor, weights: Tensor, *maps: Tensor) -> Tensor:
    """Sample every point in every camera and level, and then weigh and sum the samples."""
    grid = 2 * locations - 1
    samples = torch.stack([grid_sample(level, grid, align_corners=False) for level in maps], 1)
    by_anchor = samples.permute(3, 0, 1, 4, 2).unflatten(4, (GROUPS, -1))
    weighted: Tensor = by_anchor * weights[..., None]
    return weighted.sum(1).sum(1).flatten(2).sum(1)[None]


def kernel_attention() -> tuple[_Way, _Way]:
    """Return our op and the plain formula, each with the same seeded inputs."""
    generator = torch.Generator().manual_seed(0)
    each, (height, width) = (CAMERAS, QUERIES, HEADS, 1), MAP
    value = torch.randn(CAMERAS, height * width, HEADS, CHANNELS // HEADS, generator=generator)
    centres = torch.rand(*each, 1, 2, generator=generator) * torch.tensor([width, height])
    offsets = torch.cartesian_prod(*[torch.arange(side) - side // 2 for side in WINDOW]).flip(1)
    weights = torch.randn(*each, len(offsets), generator=generator).softmax(4)
    tables, samples = [torch.tensor([MAP]), torch.tensor([0])], [centres.long() + offsets, weights]
    ours = geometric_kernel_attention, [value, *tables, *samples]
    return ours, (_by_indexing, [value, *samples])


def _by_indexing(value: Tensor, pixels: Tensor, weights: Tensor) -> Tensor:
    """Gather every sample of the one level, and then weigh and sum the samples."""
    (height, width), (x, y) = MAP, pixels[:, :, :, 0].unbind(4)
    camera = torch.arange(len(value), device=value.device).view(-1, 1, 1, 1)
    head = torch.arange(HEADS, device=value.device).view(-1, 1)
    places = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    samples = value.flatten(0, 2)[(camera * height * width + places) * HEADS + head]
    return (samples * weights[:, :, :, 0, :, None]).sum(3).flatten(2)
