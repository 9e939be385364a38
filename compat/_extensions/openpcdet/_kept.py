"""NMS of boxes that come best first, with its result in a tensor that the caller passed."""

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, is_tracing_for_onnx, overwrite, untraced
from compat._base.torch_private import is_jit_tracing
from compat._extensions.openpcdet._buffers import check_buffer, fill
from compat._ops._checks.tensors import check_tensor


def equal_scores(boxes: Tensor) -> Tensor:
    """Return scores under which NMS keeps the boxes' order."""
    return torch.zeros(boxes.shape[0], device=boxes.device)


def fill_start(keep: Tensor, kept: Tensor) -> int:
    """Fill the start of `keep` with the rows that are `kept`, and return their number."""
    check_tensor("keep", keep)
    kept = kept.to(keep.device)  # The callers have it on the host.
    if is_tracing_for_onnx() and keep.dim() == 0:
        # The callers' `LongTensor(boxes.size(0))` takes a traced size for its one value.
        with untraced():
            keep.data = torch.empty_like(kept)
        overwrite(keep, kept)
        return kept.shape[0]
    check_buffer("keep", keep, kept, "boxes")
    if is_exporting_to_onnx():
        count = kept.shape[0]
        if is_jit_tracing():  # The room in `keep` may be the sample's, so it grows to fit.
            filled = torch.cat([kept, keep[count:].long()])
        else:
            filled = keep.long().index_copy(0, torch.arange(count, device=keep.device), kept)
        fill(keep=(keep, filled))
        return count
    if len(keep) < len(kept):
        raise ValueError(f"keep has room for {len(keep)} boxes, but {len(kept)} are kept")
    keep[: len(kept)] = kept
    return len(kept)
