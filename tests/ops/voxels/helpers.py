"""A few points, and their cells as worked by hand."""

import torch

SIZE, RANGE = [1, 1, 2], [0, 0, 0, 4, 3, 2]
POINTS = torch.tensor(
    [
        [3.5, 0.5, 1, 10],
        [0, 2, 0, 11],
        [4, 0, 0, 12],
        [3.1, 0.9, 0, 13],
        [1, 1, torch.nan, 14],
        [3, 0, 1.9, 15],
        [1, 1, 1, 16],
    ]
)
CELLS = [[0, 0, 3], [0, 2, 0], [-1] * 3, [0, 0, 3], [-1] * 3, [0, 0, 3], [0, 1, 1]]
