"""What spconv's kernels need of a call, and of spconv's build."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_limits import under_2_31
from compat.backends.geometry import Geometry
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._libraries import spconv
from compat.backends.upstream.sparse._tables import is_native, tables_of

SPCONV_DTYPES = (torch.float16, torch.float32)


def declines_without_cuda(first: Tensor, *_: Any) -> Iterator[str]:
    """Yield the reason why spconv's CPU build cannot take a GPU's tensors."""
    if first.device.type == "cuda" and spconv["cppconstants"].CPU_ONLY_BUILD:
        yield "this spconv was built without CUDA"


def _cells(geometry: Geometry) -> int:
    return geometry.batch_size * max(math.prod(geometry.in_shape), math.prod(geometry.out_shape))


def _table_entries(geometry: Geometry) -> int:
    return 2 * len(geometry.in_indices) * geometry.window.volume


def _has_rows(geometry: Geometry) -> bool:
    return len(geometry.in_indices) > 0 and tables_of(geometry).has_outputs


GEOMETRY_LIMITS = (
    Limit("a GPU or a CPU", lambda geometry: geometry.in_indices.device.type != "npu"),
    Limit("up to 4 axes", lambda geometry: len(geometry.in_shape) <= 4),
    under_2_31("cells in a batch", _cells),
    under_2_31("entries in its table, which has 2 for each row and tap", _table_entries),
)
HAS_CHANNELS = Limit("at least one channel", lambda features: features.shape[1] > 0)
# This may wait for the device, so it goes after the limits that do not.
HAS_ROWS = Limit("at least one input and one output row", _has_rows)


def _needs_corrections(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> bool:
    """Tell whether the outputs need a sort, the sites a search for repeats, or the rows a copy."""
    if geometry.kind != "submanifold":
        return True
    if geometry.window.volume == 1:  # It is a plain matmul.
        return False
    is_widened = features.dtype != torch.float32 and is_native(geometry)
    return is_widened or not geometry._in_sites.ordered


LAYERS_AFTER_TRITON = after_triton(
    "a GPU's layers that make new sites or read unsorted ones, and for the native algorithm in "
    "float16",
    _needs_corrections,
)
