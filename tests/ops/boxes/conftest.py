"""Fixtures for the tests that run `on_every_grid`."""

import pytest
import torch

from .grids import turn


@pytest.fixture
def shapely():
    import shapely

    return shapely


@pytest.fixture
def grid(angle, shift, dtype):
    def draw(*shape):
        return (turn(torch.randint(5, (*shape, 2)).double(), angle) + shift).to(dtype)

    return draw


@pytest.fixture
def quadrilaterals(grid, shapely):
    """Convex and concave ones, in both directions."""
    corners = grid(90, 4)
    polygons = shapely.polygons(corners.double().numpy())
    simple = shapely.is_valid(polygons) & (shapely.area(polygons) > 0.1)
    # Where a corner nearly lies on another side, rounding decides whether the sides cross.
    for index in range(4):
        others = corners.double().roll(-index, 1).numpy()
        gap = shapely.distance(shapely.points(others[:, 0]), shapely.linestrings(others[:, 1:]))
        simple &= (gap > 0.01) | (gap == 0)
    return corners[simple].flatten(1), polygons[simple]
