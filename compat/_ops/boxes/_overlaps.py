"""The checks and samples that the overlaps of every kind of box share."""

from typing import Any

from torch import Tensor

from compat._base.errors import BadValueError
from compat._ops._checks.limits import check_values
from compat._ops._checks.tensors import check_same_device
from compat._ops.boxes.layouts import check_boxes, draw_boxes
from compat.dispatch import Draw, Form, Samples

SetNames = tuple[str, str]
DEFAULT_SET_NAMES = ("bboxes1", "bboxes2")


def overlap_samples(columns: int, table: tuple[Any, ...], aligned: tuple[Any, ...]) -> Samples:
    """Return an op's samples: two sets of boxes, then its `table` or `aligned` settings."""

    def pair(draw: Draw, rows: int, others: int) -> tuple[Tensor, Tensor]:
        return draw_boxes(draw, rows, columns), draw_boxes(draw, others, columns)

    return {
        "table": lambda draw: (*pair(draw, 5, 3), *table),
        "empty": lambda draw: (*pair(draw, 0, 3), *table),
        "aligned": lambda draw: (*pair(draw, 6, 6), *aligned),
    }


def check_box_sets(
    first: Tensor, second: Tensor, columns: int, aligned: bool, names: SetNames
) -> None:
    """Check two sets of boxes `[boxes, columns]`, which have equal lengths if `aligned`."""
    check_boxes(names[0], first, columns)
    check_boxes(names[1], second, columns, first.shape[0] if aligned else "boxes")
    check_same_device(**{names[0]: first, names[1]: second})
    if not aligned:
        check_values("the table of overlaps", first.shape[0], second.shape[0])


def check_mode(mode: str) -> None:
    """Raise `ValueError` unless `mode` is "iou" or "iof"."""
    if mode not in ("iou", "iof"):
        raise BadValueError(f"mode must be 'iou' or 'iof', not {mode!r}")


OVERLAP_FORM = Form(
    "first[rows Columns] second[others Columns] -> [rows others]",
    cut="rows others",
    pairs="rows others",
    positions="first second",
    picks=True,
)
