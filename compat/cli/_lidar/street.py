"""A simulated street, as the front view of a 64-beam LiDAR on a car's roof sees it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_GROUND = -1.73
_REACH = 75.0


class _Box(NamedTuple):
    low: tuple[float, float, float]
    size: tuple[float, float, float]
    reflectance: float
    roughness: float = 0.01


def simulate_street() -> NDArray[np.float32]:
    """The same points on every call: x (ahead), y (left), z and reflectance."""
    random = np.random.default_rng(0)
    rays = _rays()
    distance = np.where(rays[:, 2] < 0, _GROUND / rays[:, 2], np.inf)
    reflectance, roughness = np.full(len(rays), 0.25), np.full(len(rays), 0.02)
    for box in _street(random):
        faces = np.stack([box.low, np.add(box.low, box.size)])[:, None] / rays
        enters, leaves = faces.min(0).max(1), faces.max(0).min(1)
        hit = (enters > 0) & (enters < leaves) & (enters < distance)
        distance[hit], reflectance[hit], roughness[hit] = (
            enters[hit],
            box.reflectance,
            box.roughness,
        )
    distance += random.normal(0, roughness)
    reflectance = (reflectance + random.normal(0, 0.04, len(rays))).clip(0, 1)
    points = np.column_stack([rays * distance[:, None], reflectance])
    return points[distance < _REACH].astype(np.float32)


def _rays() -> NDArray[np.float64]:
    # The lower beams meet the road too near for the front camera, to whose view KITTI is cropped.
    up, left = np.meshgrid(
        np.radians(np.linspace(2, -14.5, 44)), np.radians(np.linspace(-40, 40, 400)), indexing="ij"
    )
    directions = np.cos(up) * np.cos(left), np.cos(up) * np.sin(left), np.sin(up)
    return np.stack(directions, -1).reshape(-1, 3)


def _street(random: np.random.Generator) -> Iterator[_Box]:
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
