"""Seeded polygons on a coarse grid, so that many share sides, touch, nest or have no area.

Each grid is then turned and moved, which leaves those contacts to rounding.
"""

import pytest
import torch


def on_every_grid(test):
    """Marks a test that compares with shapely, to run in both dtypes on each grid."""
    for mark in (
        pytest.mark.oracle("shapely"),
        pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str),
        pytest.mark.parametrize(("angle", "shift"), [(0, 0), (0.7, 0), (1e-6, 0), (1.8, 1e4)]),
    ):
        test = mark(test)
    return test


def turn(points, angle):
    turned = torch.view_as_complex(points) * torch.exp(1j * torch.as_tensor(angle, dtype=float))
    return torch.view_as_real(turned)


def overlap(shapely, first, second, shift):
    """Shared and united areas. Without a grid to snap to, GEOS itself fails on such pairs."""
    first, second = (shapely.transform(each, lambda xy: xy - shift) for each in (first, second))
    shared = torch.tensor(shapely.area(shapely.intersection(first, second, grid_size=1e-12)))
    return shared, torch.tensor(shapely.area(first) + shapely.area(second)) - shared


def assert_near(actual, expected):
    tolerance = 3e-6 if actual.dtype == torch.float32 else 1e-10
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)
