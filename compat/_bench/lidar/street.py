"""A simulated street, as the front view of a 64-beam LiDAR on a car's roof sees it."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

_GROUND = -1.73
_REACH = 75.0


class _Box(NamedTuple):
    low: tuple[float, float, float]
    size: tuple[float, float, float]
    reflectance: float
    roughness: float = 0.01


def simulate_street() -> Tensor:
    """Return the same points on every call: x (ahead), y (left), z in metres, and reflectance."""
    rays = _rays()
    distance = torch.where(rays[:, 2] < 0, _GROUND / rays[:, 2], torch.inf)
    reflectance, roughness = torch.full_like(distance, 0.25), torch.full_like(distance, 0.02)
    for box in _street(Random(0)):
        low = rays.new_tensor(box.low)
        near, far = low / rays, (low + rays.new_tensor(box.size)) / rays
        enters, leaves = near.minimum(far).amax(1), near.maximum(far).amin(1)
        hit = (enters > 0) & (enters < leaves) & (enters < distance)
        distance[hit] = enters[hit]
        reflectance[hit], roughness[hit] = box.reflectance, box.roughness
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(2, len(rays), generator=generator, dtype=rays.dtype)
    distance += roughness * noise[0]
    reflectance = (reflectance + 0.04 * noise[1]).clamp(0, 1)
    points = torch.column_stack([rays * distance[:, None], reflectance])
    return points[distance < _REACH].float()


def _rays() -> Tensor:
    # The lower beams meet the road too near for the front camera, to whose view KITTI is cropped.
    beams = torch.linspace(2, -14.5, 44, dtype=torch.float64)
    sweep = torch.linspace(-40, 40, 400, dtype=torch.float64)
    up, left = torch.cartesian_prod(beams, sweep).deg2rad().unbind(1)
    return torch.stack([up.cos() * left.cos(), up.cos() * left.sin(), up.sin()], 1)


def _street(random: Random) -> Iterator[_Box]:
    for side in (-1, 1):
        yield _Box((0, side * 9 - 2, _GROUND), (_REACH, 4, 0.15), 0.35)  # The pavement.
        for x in range(4, 70, 14):
            front = 11 + random.uniform(0, 3)
            yield _Box((x, side * (front + 5) - 5, _GROUND), (random.uniform(9, 13), 10, 9), 0.4)
            yield _Box((x + 9, side * 7.6, _GROUND), (0.2, 0.2, 5), 0.6)  # A lamp post.
            yield _Box((x + 3, side * 10 - 0.5, _GROUND), (4, 1, 1.4), 0.15, 0.2)  # A hedge.
        for slot in range(7, 66, 7):
            if random.random() < 0.6:
                yield from _car(slot + random.uniform(0, 2), side * 5.8, random.uniform(0.1, 0.9))
    yield from _car(17, -1.8, 0.7)
    yield from _car(31, 2, 0.5)


def _car(x: float, y: float, paint: float) -> Iterator[_Box]:
    yield _Box((x, y - 0.9, _GROUND + 0.25), (4.3, 1.8, 0.7), paint)
    yield _Box((x + 0.8, y - 0.8, _GROUND + 0.95), (2.3, 1.6, 0.55), 0.05, 0.05)
