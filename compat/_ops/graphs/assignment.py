"""The cheapest matching of rows to columns, by shortest augmenting paths on the host."""

import math

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._ops._checks.tensors import check_floats


def cheapest_assignment(costs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows, rising, and their columns in a full matching of the least total cost.

    `costs` is `[rows, columns]`, where infinity forbids a pair. Both results are int32
    `[min(rows, columns)]` on its device.
    """
    refuse_onnx("Hungarian matching")
    check_floats("cost_matrix", costs, "rows", "columns")
    table = costs.detach().cpu().double()
    if not (table > -math.inf).all():
        raise ValueError("cost_matrix must not hold NaN or minus infinity")
    if table.shape[0] <= table.shape[1]:
        pairs = list(enumerate(_columns_of_rows(table)))
    else:
        rows = _columns_of_rows(table.T.contiguous())
        pairs = sorted((row, column) for column, row in enumerate(rows))
    both = torch.tensor(pairs, dtype=torch.int32, device=costs.device).view(-1, 2).T.contiguous()
    return both[0], both[1]


def _columns_of_rows(table: Tensor) -> list[int]:
    """Match each row of a table that is at least as wide as tall, as Jonker and Volgenant do."""
    rows, columns = table.shape
    prices = table.new_zeros(columns)
    column_of, row_of = [-1] * rows, [-1] * columns
    for start in range(rows):
        column, came_from = _find_free_column(table, prices, row_of, start)
        while column >= 0:  # The path's first row had no column.
            row = row_of[column] = came_from[column]
            column, column_of[row] = column_of[row], column
    return column_of


def _find_free_column(
    table: Tensor, prices: Tensor, row_of: list[int], start: int
) -> tuple[int, list[int]]:
    """Return the free column that is nearest to row `start`, and the row before each column.

    It lowers `prices`, so that each matched row's own column stays its cheapest.
    """
    distances = table[start] - prices
    came_from = torch.full_like(prices, start, dtype=torch.int64)
    settled = torch.zeros_like(prices, dtype=torch.bool)
    while True:
        nearest, place = distances.masked_fill(settled, math.inf).min(0)
        if nearest == math.inf:
            raise ValueError("cost_matrix has no full matching of finite cost")
        column = int(place)
        if (row := row_of[column]) < 0:
            prices -= (nearest - distances).masked_fill(~settled, 0)
            return column, came_from.tolist()
        settled[column] = True
        reduced = table[row] - prices
        through_row = reduced + (nearest - reduced[column])
        shorter = (through_row < distances) & ~settled
        distances = torch.where(shorter, through_row, distances)
        came_from.masked_fill_(shorter, row)
