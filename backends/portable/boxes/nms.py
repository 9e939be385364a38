"""Every kind of NMS, with the sweep on the host.

Our C++ needs only the boxes, and skips the pairs that are far apart. A table of all pairs, which
the device fills, serves the kinds that the C++ lacks, and an installation without it.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.boxes import compiled_nms, shapes
from compat.backends._shared.boxes.suppression import best_first
from compat.backends._shared.modes import under_transforms
from compat.backends.portable import _host, backend

_Test = Callable[[Tensor, Tensor], Tensor]

# The table skips polygons that lie apart, and under a negative threshold those suppress each other.
_NOT_NEGATIVE = Limit("a threshold of 0 or more", lambda threshold: threshold >= 0)
_COMPILED_OR_NOT_NEGATIVE = Limit(
    "a threshold of 0 or more, or else the C++ kernels",
    lambda threshold: threshold >= 0 or not _host.why_no_compiled_kernels(),
)


def _table_declines(*_: object) -> Iterator[str]:
    yield from under_transforms()
    if reason := _host.why_no_numpy():
        yield reason


def _compiled_or_table_declines(*_: object) -> Iterator[str]:
    if _host.why_no_compiled_kernels():
        yield from _table_declines()
    else:
        yield from under_transforms()


@backend.kernel("nms", declines=_compiled_or_table_declines)
@hidden_from_dynamo
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    """Suppress upright boxes in our C++, or without it by a table of all pairs."""
    if not _host.why_no_compiled_kernels():
        return _host.on_the_host(compiled_nms.nms, boxes, scores, labels, threshold, offset)

    def suppresses(first: Tensor, second: Tensor) -> Tensor:
        return shapes.upright_overlaps(first, second, "iou", offset) > threshold

    return _kept(*_leaders(boxes, scores, labels, suppresses))


@backend.kernel(
    "nms_rotated", declines=_compiled_or_table_declines, limits=[_COMPILED_OR_NOT_NEGATIVE]
)
@hidden_from_dynamo
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    """Suppress rotated boxes in our C++, or without it by a table of all pairs."""
    if not _host.why_no_compiled_kernels():
        return _host.on_the_host(compiled_nms.nms_rotated, boxes, scores, labels, threshold)
    return _polygon_nms(shapes.ROTATED, boxes, scores, labels, threshold)


@backend.kernel("nms_quadri", declines=_table_declines, limits=[_NOT_NEGATIVE])
@hidden_from_dynamo
def nms_quadri(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    """Suppress quadrilaterals by a table of all pairs."""
    return _polygon_nms(shapes.QUADRILATERAL, boxes, scores, labels, threshold)


@backend.kernel("nms_match", declines=_table_declines)
@hidden_from_dynamo
def nms_match(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Group upright boxes under the kept ones by a table of all pairs."""

    def suppresses(first: Tensor, second: Tensor) -> Tensor:
        return shapes.upright_overlaps(first, second, "iou", 0) >= threshold

    order, leaders = _leaders(boxes, scores, None, suppresses)
    members, sizes = leaders.sort(stable=True).indices, leaders.bincount()
    return order[_host.upload(members, order.device)], _host.upload(sizes[sizes > 0], order.device)


@backend.kernel("soft_nms", declines=_host.compiled_declines, note="needs the C++ kernels")
@hidden_from_dynamo
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    method: str,
    offset: int,
) -> tuple[Tensor, Tensor]:
    """Decay the scores in our C++."""
    return _host.on_the_host(
        compiled_nms.soft_nms, boxes, scores, labels, threshold, sigma, min_score, method, offset
    )


def _polygon_nms(
    shape: shapes.Shape, boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float
) -> Tensor:
    def suppresses(first: Tensor, second: Tensor) -> Tensor:
        return shapes.paired_overlaps(shape, first, second, "iou") > threshold

    return _kept(*_leaders(boxes, scores, labels, suppresses, shape.bounds))


def _leaders(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    suppresses: _Test,
    bounds: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the rows, best first, and on the host the rank of the box that each yields to.

    With `bounds`, only the boxes whose bounds meet are put to the test.
    """
    from compat.backends.portable.boxes._sweep import ExactTest, find_leaders  # It imports NumPy.

    order = best_first(scores)
    boxes = widen(boxes.detach())[order]
    labels = None if labels is None else labels[order]
    if bounds is None:
        return order, find_leaders(boxes, labels, suppresses)
    return order, find_leaders(
        bounds(boxes), labels, shapes.bounds_meet, ExactTest(boxes, suppresses)
    )


def _kept(order: Tensor, leaders: Tensor) -> Tensor:
    (ranks,) = (leaders == torch.arange(len(leaders), device="cpu")).nonzero(as_tuple=True)
    return order.index_select(0, _host.upload(ranks, order.device))
