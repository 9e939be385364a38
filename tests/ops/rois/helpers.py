"""RoIs, and bilinear sampling by plain loops in float64."""

import torch
from torch.testing import assert_close

SIZE = (2, 3)
UPRIGHT = [[1, 1.3, 2.1, 9.2, 8.9], [0, -21.3, -3.4, 37.9, 14.1], [1, 6.7, 4.9, 7.2, 5.3]]
ROTATED = [[1, 5.3, 4.1, 9.1, 4.9, 0.4], [0, 12.2, 1.3, 61.3, 3.6, -8.1], [0, 4, 4, 0.6, 1.1, 2]]
CURVED = [[1, 1.3, 2.1, 3.2, 0.7, 7.1, 1.6, 11.4, 7.3, 10.1, 9.2, 6.9, 8.3, 3.4, 7.7, 0.6, 9.8]]


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def at(image, y, x):
    """A pixel's weight falls from 1 to 0 over the distance to the next."""
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return image.new_zeros(len(image))
    down, across = (
        double([max(0, 1 - abs(min(max(place, 0), side - 1) - pixel)) for pixel in range(side)])
        for place, side in ((y, height), (x, width))
    )
    return image @ across @ down


def by_bin(rows, value):
    bins = [value(int(row[0]), row[1:], i, j) for row in rows for i in range(2) for j in range(3)]
    return torch.stack(bins).view(len(rows), *SIZE, -1).permute(0, 3, 1, 2)


def assert_same_with_gradient(actual, expected, maps):
    assert_close(actual, expected)
    grad = torch.randn_like(actual)
    assert_close(*[torch.autograd.grad(y, maps, grad)[0] for y in (actual, expected)])
